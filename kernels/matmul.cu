// out = a times b. The plan's dimensions are the rows, the columns and the terms of each sum.

#include "floats.cuh"

// The columns that one thread sums at once. The host vectorises a long run. A GPU would keep it in
// local memory, which the driver reserves for every thread that the device can hold.
#ifdef __CUDA_ARCH__
constexpr i64 RUN = 1;
#else
constexpr i64 RUN = 256;
#endif

template <typename F>
static __device__ void matmul_as(const Launch& launch) {
    typedef typename F::Stored Stored;
    Stored* out = (Stored*)launch.operands[0];
    LoopPlan plan = launch.plan;
    const i64 columns = plan.shape[1], terms = plan.shape[2];
    // Each thread walks b along its rows if those are contiguous, and else down one column.
    const i64 width = plan.strides[2][1] == 1 ? RUN : 1, runs = (columns + width - 1) / width;
    FOR_EACH_INDEX(index, plan.shape[0] * runs) {
        const i64 first = index % runs * width, count = columns - first < width ? columns - first : width;
        const Stored* a = (const Stored*)launch.operands[1] + index / runs * plan.strides[1][0];
        const Stored* b = (const Stored*)launch.operands[2] + first * plan.strides[2][1];
        typename F::Value sums[RUN];
        for (i64 column = 0; column < count; column++) sums[column] = 0;
        if (count == 1) {
            for (i64 term = 0; term < terms; term++) {
                sums[0] += F::load(a[term * plan.strides[1][2]]) * F::load(b[term * plan.strides[2][2]]);
            }
        } else {
            for (i64 term = 0; term < terms; term++) {
                const typename F::Value factor = F::load(a[term * plan.strides[1][2]]);
                const Stored* row = b + term * plan.strides[2][2];
                for (i64 column = 0; column < count; column++) sums[column] += factor * F::load(row[column]);
            }
        }
        for (i64 column = 0; column < count; column++) {
            out[index / runs * columns + first + column] = F::store(sums[column]);
        }
    }
}

extern "C" __global__ void leakgate_matmul(const Launch launch) {
    WITH_FLOAT_TYPE(launch, matmul_as)
}
