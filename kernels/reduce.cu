// out = number * the sum of a, over the dimensions in which the output's stride is zero.

#include "floats.cuh"
#include "reduce.cuh"

template <typename F>
static __device__ void reduce_as(const Launch& launch) {
    typename F::Stored* out = (typename F::Stored*)launch.operands[0];
    const typename F::Stored* a = (const typename F::Stored*)launch.operands[1];
    const Plan kept = dimensions_of(launch.plan, false), summed = dimensions_of(launch.plan, true);
    const i64 terms = count_of(summed);
#ifdef LEAKGATE_ONE_THREAD
    // Neighbouring columns together, which can be vectorised. Each sum keeps its order.
    if (kept.rank == 1 && kept.strides[1][0] == 1) {
        constexpr i64 COLUMNS = 64;
        for (i64 first = 0; first < kept.shape[0]; first += COLUMNS) {
            const i64 left = kept.shape[0] - first, width = left < COLUMNS ? left : COLUMNS;
            double sums[COLUMNS] = {};
            for (i64 term = 0; term < terms; term++) {
                const typename F::Stored* row = a + first + offsets_at(summed, term).of[1];
                for (i64 i = 0; i < width; i++) sums[i] += F::load(row[i]);
            }
            for (i64 i = 0; i < width; i++) {
                out[(first + i) * kept.strides[0][0]] = F::store(sums[i] * launch.number);
            }
        }
        return;
    }
#endif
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
