// How both forms of the sum read their plan.
#pragma once

#include "launch.cuh"

// The summed dimensions, in which the output's stride is zero, or else the kept ones.
static __device__ inline Plan dimensions_of(const Plan& plan, bool summed) {
    Plan part = {};
    NOT_UNROLLED
    for (i64 dim = 0; dim < plan.rank; dim++) {
        if ((plan.strides[0][dim] == 0) != summed) continue;
        part.shape[part.rank] = plan.shape[dim];
        part.strides[0][part.rank] = plan.strides[0][dim];
        part.strides[1][part.rank] = plan.strides[1][dim];
        part.rank++;
    }
    return part;
}
