// Compiles the kernels for the host, as a grid of one thread.
//
// Every kernel walks its work in a grid-stride loop and has no barrier, so one thread does it all.

#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define LEAKGATE_ONE_THREAD

struct Dimension {
    unsigned x;
};
static constexpr Dimension threadIdx{0}, blockIdx{0}, blockDim{1}, gridDim{1};

#include "copy.cu"
#include "map.cu"
#include "matmul.cu"
#include "random.cu"
#include "reduce.cu"

// By reference, as a copy of the launch costs more than the work on a small tensor.
extern "C" void leakgate_map_at(const Launch& launch) {
    WITH_FLOAT_TYPE(launch, map_as)
}
