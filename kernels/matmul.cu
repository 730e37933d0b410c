// out = a times b. The plan's dimensions are the rows, the columns and the terms of each sum.

#include "floats.cuh"

template <typename F>
static __device__ void matmul_as(const Launch& launch) {
    typedef typename F::Stored Stored;
    Stored* out = (Stored*)launch.operands[0];
    const Plan plan = launch.plan;
    const i64 columns = plan.shape[1], terms = plan.shape[2];
    FOR_EACH_INDEX(index, plan.shape[0] * columns) {
        const Stored* row = (const Stored*)launch.operands[1] + index / columns * plan.strides[1][0];
        const Stored* column = (const Stored*)launch.operands[2] + index % columns * plan.strides[2][1];
        typename F::Value sum = 0;
        for (i64 term = 0; term < terms; term++) {
            sum += F::load(row[term * plan.strides[1][2]]) * F::load(column[term * plan.strides[2][2]]);
        }
        out[index] = F::store(sum);
    }
}

extern "C" __global__ void leakgate_matmul(const Launch launch) {
    WITH_FLOAT_TYPE(launch, matmul_as)
}
