// The sum of `reduce.cu`, tuned for hardware and long sums. A block shares the terms of one output.

#include "block.cuh"
#include "floats.cuh"
#include "reduce.cuh"

// The total of every thread's `part`, for thread 0 alone. The order of the additions is fixed.
static __device__ inline double block_total(double part) {
    __shared__ double parts[BLOCK_THREADS];
    parts[threadIdx.x] = part;
    __syncthreads();
    for (u32 half = BLOCK_THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) parts[threadIdx.x] = part += parts[threadIdx.x + half];
        __syncthreads();
    }
    return part;
}

template <typename F>
static __device__ void reduce_wide_as(const Launch& launch) {
    typename F::Stored* out = (typename F::Stored*)launch.operands[0];
    const typename F::Stored* a = (const typename F::Stored*)launch.operands[1];
    // A copy for each thread would cost more memory traffic than a sum of thousands of terms.
    __shared__ Plan kept, summed;
    if (threadIdx.x == 0) {
        kept = dimensions_of(launch.plan, false);
        summed = dimensions_of(launch.plan, true);
    }
    __syncthreads();
    const i64 terms = count_of(summed);
    FOR_EACH_INDEX_BY_BLOCK(index, count_of(kept)) {
        Offsets at = offsets_at(kept, index);
        double part = 0;
        for (i64 term = threadIdx.x; term < terms; term += BLOCK_THREADS) {
            part += F::load(a[at.of[1] + offsets_at(summed, term).of[1]]);
        }
        const double sum = block_total(part);
        if (threadIdx.x == 0) out[at.of[0]] = F::store(sum * launch.number);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
leakgate_reduce_wide(const Launch launch) {
    WITH_FLOAT_TYPE(launch, reduce_wide_as)
}
