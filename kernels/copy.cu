// out = a, between any two layouts. With no input, every element gets the low bits of `seed`.

#include "launch.cuh"

template <typename Bits>
static __device__ void copy_as(const Launch& launch) {
    Bits* out = (Bits*)launch.operands[0];
    const Bits* a = (const Bits*)launch.operands[1];
    const Bits filler = (Bits)launch.seed;
    LoopPlan plan = launch.plan;
    if (!a && plan.rank == 1 && plan.strides[0][0] == 1) {
        FOR_EACH_INDEX(index, plan.shape[0]) out[index] = filler;
        return;
    }
    FOR_EACH_INDEX(index, count_of(plan)) {
        Offsets at = offsets_at(plan, index);
        out[at.of[0]] = a ? a[at.of[1]] : filler;
    }
}

extern "C" __global__ void leakgate_copy(const Launch launch) {
    switch (launch.element) {
        case F64: case I64: return copy_as<u64>(launch);
        case F32: return copy_as<u32>(launch);
        case F16: case BF16: return copy_as<u16>(launch);
        case U8: case BOOL: return copy_as<unsigned char>(launch);
    }
}
