// Stands in for NVRTC where the real one is not installed, so that programs that link it can start.

#include "stub.h"

// NVRTC has no "not supported". This is its internal error.
enum { NOT_SUPPORTED = 11 };

const char *nvrtcGetErrorString(int status) {
    return "leakgate's stub for NVRTC compiles nothing: put the real one on LD_LIBRARY_PATH";
}
