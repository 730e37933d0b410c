// out = number * the sum of a, over the dimensions in which the output's stride is zero.

#include "floats.cuh"

static __device__ Plan dimensions_of(const Plan& plan, bool summed) {
    Plan part = {};
    for (i64 dim = 0; dim < plan.rank; dim++) {
        if ((plan.strides[0][dim] == 0) != summed) continue;
        part.shape[part.rank] = plan.shape[dim];
        part.strides[0][part.rank] = plan.strides[0][dim];
        part.strides[1][part.rank] = plan.strides[1][dim];
        part.rank++;
    }
    return part;
}

template <typename F>
static __device__ void reduce_as(const Launch& launch) {
    typename F::Stored* out = (typename F::Stored*)launch.operands[0];
    const typename F::Stored* a = (const typename F::Stored*)launch.operands[1];
    const Plan kept = dimensions_of(launch.plan, false), summed = dimensions_of(launch.plan, true);
    const i64 terms = count_of(summed);
    FOR_EACH_INDEX(index, count_of(kept)) {
        Offsets at = offsets_at(kept, index);
        double sum = 0;
        for (i64 term = 0; term < terms; term++) {
            sum += F::load(a[at.of[1] + offsets_at(summed, term).of[1]]);
        }
        out[at.of[0]] = F::store(sum * launch.number);
    }
}

extern "C" __global__ void leakgate_reduce(const Launch launch) {
    WITH_FLOAT_TYPE(launch, reduce_as)
}
