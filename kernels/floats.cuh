// The float types. The two of 16 bits are stored as bits and computed in `float`.
#pragma once

#include "launch.cuh"

template <typename To, typename From>
static __device__ inline To reinterpreted(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}

template <typename T>
struct Native {
    typedef T Stored;
    typedef T Value;
    static __device__ T load(T stored) { return stored; }
    static __device__ T store(T value) { return value; }
};

// Drops the low `shift` bits, rounding to nearest and ties to even.
static __device__ inline u32 rounded_shift(u32 bits, int shift) {
    return (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

struct Brain {
    typedef u16 Stored;
    typedef float Value;
    static __device__ float load(u16 stored) { return reinterpreted<float>((u32)stored << 16); }
    static __device__ u16 store(float value) {
        return value != value ? 0x7fc0 : rounded_shift(reinterpreted<u32>(value), 16);
    }
};

struct Half {
    typedef u16 Stored;
    typedef float Value;
    // The difference between the exponent biases of `float` and `half`, in a float's place.
    static constexpr u32 REBIAS = (127 - 15) << 23;

    static __device__ float load(u16 stored) {
        u32 magnitude = stored & 0x7fff;
        float value = magnitude < 0x0400    ? magnitude * 0x1p-24f
                      : magnitude >= 0x7c00 ? reinterpreted<float>(0x7f800000 | magnitude << 13)
                                            : reinterpreted<float>((magnitude << 13) + REBIAS);
        return stored & 0x8000 ? -value : value;
    }

    static __device__ u16 store(float value) {
        u32 sign = reinterpreted<u32>(value) >> 16 & 0x8000;
        float magnitude = fabsf(value);
        if (value != value) return 0x7e00;
        if (magnitude >= 65520.0f) return sign | 0x7c00;
        if (magnitude < 0x1p-14f) return sign | (u32)rintf(magnitude * 0x1p24f);
        return sign | rounded_shift(reinterpreted<u32>(magnitude) - REBIAS, 13);
    }
};

#define WITH_FLOAT_TYPE(launch, function) \
    switch ((launch).element) { \
        case F32: return function<Native<float>>(launch); \
        case F64: return function<Native<double>>(launch); \
        case F16: return function<Half>(launch); \
        case BF16: return function<Brain>(launch); \
        default: return; \
    }
