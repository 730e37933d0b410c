// The one argument that every kernel takes. `src/sim/kernel.rs` has the same layout.
#pragma once

typedef long long i64;
typedef unsigned long long u64;
typedef unsigned int u32;
typedef unsigned short u16;

constexpr int RANK_MAX = 8;

enum Element : u32 { F32, F64, F16, BF16, I64, U8, BOOL };

// An index space, and the step in elements that each operand takes along each dimension.
struct Plan {
    i64 rank;
    i64 shape[RANK_MAX];
    i64 strides[3][RANK_MAX];
};

struct Launch {
    // The output, then the inputs.
    u64 operands[3];
    double number;
    u64 seed;
    u32 function;
    Element element;
    Plan plan;
};

#ifdef __CUDA_ARCH__
// A copy would go to local memory, once for each thread.
typedef const Plan& LoopPlan;
// Unrolling the loops over dimensions multiplies the PTX, and the driver's time to compile it.
#define NOT_UNROLLED _Pragma("unroll 1")
#else
// No store can alias a copy, so the host need not reload it for each element.
typedef const Plan LoopPlan;
#define NOT_UNROLLED
#endif

#define FOR_EACH_INDEX(index, count) \
    for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x, index##_end = (count); \
         index < index##_end; index += (i64)gridDim.x * blockDim.x)

static __device__ inline i64 count_of(const Plan& plan) {
    i64 count = 1;
    NOT_UNROLLED
    for (i64 dim = 0; dim < plan.rank; dim++) count *= plan.shape[dim];
    return count;
}

struct Offsets {
    i64 of[3];
};

static __device__ inline Offsets offsets_at(const Plan& plan, i64 index) {
    Offsets offsets = {{0, 0, 0}};
    NOT_UNROLLED
    for (i64 dim = plan.rank - 1; dim >= 0; dim--) {
        // The outermost dimension needs no division, and most plans have no other.
        i64 position = dim == 0 ? index : index % plan.shape[dim];
        if (dim != 0) index /= plan.shape[dim];
        for (int operand = 0; operand < 3; operand++) {
            offsets.of[operand] += position * plan.strides[operand][dim];
        }
    }
    return offsets;
}
