// out = number * the sum of a, over the dimensions in which the output's stride is zero.

#include "floats.cuh"
#include "reduce.cuh"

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
