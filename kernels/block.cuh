// What the forms tuned for hardware share: the threads of a block work together on each item.
#pragma once

#include "launch.cuh"

// A tuned form must be launched with exactly this many threads in a block.
constexpr int BLOCK_THREADS = 256;

// Every thread of a block takes the same turns, so the body may hold a barrier.
#define FOR_EACH_INDEX_BY_BLOCK(index, count) \
    for (i64 index = blockIdx.x, index##_end = (count); index < index##_end; index += gridDim.x)
