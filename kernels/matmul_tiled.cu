// The product of `matmul.cu`, tuned for hardware. A block computes one tile of the output at a
// time, from slabs of a and b that it keeps in shared memory.

#include "block.cuh"
#include "floats.cuh"

constexpr int TILE = 64, SLAB_TERMS = 16;
// The threads form a square, and each has a square of sums, spaced `THREADS_ACROSS` apart.
constexpr int THREADS_ACROSS = 16, SUMS_ACROSS = TILE / THREADS_ACROSS;
static_assert(THREADS_ACROSS * THREADS_ACROSS == BLOCK_THREADS, "the square must fill the block");

// A few terms of a tile's lines: rows of a, or columns of b.
template <typename Value>
struct Slab {
    // The spare element spreads the terms of one line over the banks.
    Value at[SLAB_TERMS][TILE + 1];
};

// Keyed on the computed type, so that the three types computed in `float` share one pair.
template <typename Value>
static __device__ inline Slab<Value>* shared_slabs() {
    __shared__ Slab<Value> slabs[2];
    return slabs;
}

// An input, from the first line of a tile on.
template <typename F>
struct Lines {
    const typename F::Stored* first;
    i64 count, line_stride, term_stride;

    // Pads with zeros past the last line and the last term.
    __device__ void load(Slab<typename F::Value>& slab, i64 first_term, i64 terms) const {
        // Neighbouring threads step along the shorter stride, so that their reads coalesce.
        const bool along_terms = term_stride < line_stride;
        for (int pass = 0; pass < TILE * SLAB_TERMS / BLOCK_THREADS; pass++) {
            const u32 slot = pass * BLOCK_THREADS + threadIdx.x;
            const u32 line = along_terms ? slot / SLAB_TERMS : slot % TILE;
            const u32 term = along_terms ? slot % SLAB_TERMS : slot / TILE;
            const bool is_inside = line < count && first_term + term < terms;
            const i64 offset = line * line_stride + (first_term + term) * term_stride;
            slab.at[term][line] = is_inside ? F::load(first[offset]) : 0;
        }
    }
};

template <typename F>
static __device__ void multiply_tile(const Launch& launch, i64 top, i64 left) {
    typedef typename F::Stored Stored;
    typedef typename F::Value Value;
    const Plan& plan = launch.plan;
    const i64 columns = plan.shape[1], terms = plan.shape[2];
    const Lines<F> a = {(const Stored*)launch.operands[1] + top * plan.strides[1][0],
                        plan.shape[0] - top, plan.strides[1][0], plan.strides[1][2]};
    const Lines<F> b = {(const Stored*)launch.operands[2] + left * plan.strides[2][1],
                        columns - left, plan.strides[2][1], plan.strides[2][2]};
    Slab<Value>& a_slab = shared_slabs<Value>()[0];
    Slab<Value>& b_slab = shared_slabs<Value>()[1];
    const int own_row = threadIdx.x / THREADS_ACROSS, own_column = threadIdx.x % THREADS_ACROSS;

    Value sums[SUMS_ACROSS][SUMS_ACROSS] = {};
    for (i64 first_term = 0; first_term < terms; first_term += SLAB_TERMS) {
        a.load(a_slab, first_term, terms);
        b.load(b_slab, first_term, terms);
        __syncthreads();
        for (int term = 0; term < SLAB_TERMS; term++) {
            for (int down = 0; down < SUMS_ACROSS; down++) {
                const Value factor = a_slab.at[term][own_row + down * THREADS_ACROSS];
                for (int across = 0; across < SUMS_ACROSS; across++) {
                    const Value other = b_slab.at[term][own_column + across * THREADS_ACROSS];
                    // Written out, because `ci/ptx` forbids the compiler to fuse.
                    sums[down][across] = fma(factor, other, sums[down][across]);
                }
            }
        }
        // The next load overwrites slabs that slower threads may still be reading.
        __syncthreads();
    }

    Stored* out = (Stored*)launch.operands[0] + top * columns + left;
    for (int down = 0; down < SUMS_ACROSS; down++) {
        for (int across = 0; across < SUMS_ACROSS; across++) {
            const int row = own_row + down * THREADS_ACROSS;
            const int column = own_column + across * THREADS_ACROSS;
            if (row >= a.count || column >= b.count) continue;
            out[row * columns + column] = F::store(sums[down][across]);
        }
    }
}

template <typename F>
static __device__ void matmul_tiled_as(const Launch& launch) {
    const i64 tiles_down = (launch.plan.shape[0] + TILE - 1) / TILE;
    const i64 tiles_across = (launch.plan.shape[1] + TILE - 1) / TILE;
    FOR_EACH_INDEX_BY_BLOCK(tile, tiles_down * tiles_across) {
        multiply_tile<F>(launch, tile / tiles_across * TILE, tile % tiles_across * TILE);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)
leakgate_matmul_tiled(const Launch launch) {
    WITH_FLOAT_TYPE(launch, matmul_tiled_as)
}
