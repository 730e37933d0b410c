// Every kernel, as the one module that `ci/ptx` compiles to `leakgate.ptx`.

#include "copy.cu"
#include "map.cu"
#include "matmul.cu"
#include "matmul_tiled.cu"
#include "random.cu"
#include "reduce.cu"
#include "reduce_wide.cu"
