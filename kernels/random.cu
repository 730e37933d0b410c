// Fills a contiguous output with standard normal numbers, by the Box-Muller transform.
//
// Each pair depends on the seed and its index alone. The logarithm and the sine are short series,
// good to about 1e-6, so that the host's loop has no calls in it and can be vectorised.

#include "floats.cuh"

// The finaliser of MurmurHash3.
static __device__ inline u32 mixed(u32 bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
}

// For 0 < x < 1: x = m * 2^e with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)).
static __device__ inline float logarithm(float x) {
    const u32 SQRT_HALF = 0x3f3504f3;
    int exponent = (int)(reinterpreted<u32>(x) - SQRT_HALF) >> 23;
    float m = reinterpreted<float>(reinterpreted<u32>(x) - ((u32)exponent << 23));
    float t = (m - 1) / (m + 1), t2 = t * t;
    return exponent * 0.69314718f + t * (2 + t2 * (2 / 3.0f + t2 * (2 / 5.0f + t2 * (2 / 7.0f))));
}

struct Pair {
    float first, second;
};

static __device__ inline Pair normal_pair(u64 seed, u32 index) {
    u32 radius_bits = mixed(index * 0x9e3779b9u + (u32)seed);
    u32 angle_bits = mixed(radius_bits ^ (u32)(seed >> 32));
    float radius = sqrtf(-2 * logarithm(((int)(radius_bits >> 9) + 0.5f) * 0x1p-23f));
    // Half of an angle in [-pi/2, pi/2). One more bit mirrors it into the other half circle.
    float x = (int)(angle_bits & ~1u) * (0.78539816f * 0x1p-31f), x2 = x * x;
    float sine = x * (1 - x2 * (1 / 6.0f - x2 * (1 / 120.0f - x2 * (1 / 5040.0f))));
    float cosine = 1 - x2 * (0.5f - x2 * (1 / 24.0f - x2 * (1 / 720.0f - x2 * (1 / 40320.0f))));
    float mirror = 1 - 2 * (int)(angle_bits & 1);
    return {radius * 2 * sine * cosine, radius * mirror * (1 - 2 * sine * sine)};
}

template <typename F>
static __device__ void random_as(const Launch& launch) {
    typename F::Stored* out = (typename F::Stored*)launch.operands[0];
    const i64 count = count_of(launch.plan), pairs = count / 2;
    const u64 seed = launch.seed;
    FOR_EACH_INDEX(index, pairs) {
        Pair pair = normal_pair(seed, (u32)index);
        out[2 * index] = F::store(pair.first);
        out[2 * index + 1] = F::store(pair.second);
    }
    FOR_EACH_INDEX(odd_one, count % 2) out[count - 1] = F::store(normal_pair(seed, (u32)pairs).first);
}

extern "C" __global__ void leakgate_random(const Launch launch) {
    WITH_FLOAT_TYPE(launch, random_as)
}
