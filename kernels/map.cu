// out = function(a, b), element by element. With no second input, `number` is b.

#include "floats.cuh"

enum Function : u32 { ADD, SUB, MUL, DIV, SUB_FROM, DIV_INTO, EXP, TANH, RELU, GATE };

template <typename F, typename Apply>
static __device__ void map_with(const Launch& launch, Apply apply) {
    typedef typename F::Stored Stored;
    Stored* out = (Stored*)launch.operands[0];
    const Stored* a = (const Stored*)launch.operands[1];
    const Stored* b = (const Stored*)launch.operands[2];
    const typename F::Value number = launch.number;
#ifdef LEAKGATE_ONE_THREAD
    // Whole rows, in loops that can be vectorised.
    const i64 last = launch.plan.rank - 1;
    if (last >= 0 && launch.plan.strides[0][last] == 1 && launch.plan.strides[1][last] == 1 &&
        (!b || launch.plan.strides[2][last] == 1)) {
        const i64 width = launch.plan.shape[last], count = count_of(launch.plan);
        for (i64 first = 0; first < count; first += width) {
            const Offsets at = first ? offsets_at(launch.plan, first) : Offsets{};
            Stored* to = out + at.of[0];
            const Stored* from = a + at.of[1];
            if (b) {
                const Stored* other = b + at.of[2];
                for (i64 i = 0; i < width; i++) {
                    to[i] = F::store(apply(F::load(from[i]), F::load(other[i])));
                }
            } else {
                for (i64 i = 0; i < width; i++) to[i] = F::store(apply(F::load(from[i]), number));
            }
        }
        return;
    }
#endif
    LoopPlan plan = launch.plan;
    FOR_EACH_INDEX(index, count_of(plan)) {
        Offsets at = offsets_at(plan, index);
        out[at.of[0]] = F::store(apply(F::load(a[at.of[1]]), b ? F::load(b[at.of[2]]) : number));
    }
}

template <typename F>
static __device__ void map_as(const Launch& launch) {
    typedef typename F::Value V;
    switch (launch.function) {
        case ADD: return map_with<F>(launch, [](V a, V b) { return a + b; });
        case SUB: return map_with<F>(launch, [](V a, V b) { return a - b; });
        case MUL: return map_with<F>(launch, [](V a, V b) { return a * b; });
        case DIV: return map_with<F>(launch, [](V a, V b) { return a / b; });
        case SUB_FROM: return map_with<F>(launch, [](V a, V b) { return b - a; });
        case DIV_INTO: return map_with<F>(launch, [](V a, V b) { return b / a; });
        case EXP: return map_with<F>(launch, [](V a, V) { return exp(a); });
        case TANH: return map_with<F>(launch, [](V a, V) { return tanh(a); });
        case RELU: return map_with<F>(launch, [](V a, V) { return a < 0 ? V(0) : a; });
        case GATE: return map_with<F>(launch, [](V a, V b) { return b > 0 ? a : V(0); });
    }
}

extern "C" __global__ void leakgate_map(const Launch launch) {
    WITH_FLOAT_TYPE(launch, map_as)
}
