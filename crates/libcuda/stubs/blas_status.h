// The statuses that cuBLAS and cuBLASLt share.
#pragma once

#include "stub.h"

enum {
    SUCCESS = 0,
    NOT_INITIALIZED = 1,
    ALLOC_FAILED = 3,
    INVALID_VALUE = 7,
    EXECUTION_FAILED = 13,
    NOT_SUPPORTED = 15,
};

static inline int creation_status(int driver_result) {
    switch (driver_result) {
    case 0: return SUCCESS;
    case DRIVER_INVALID_VALUE: return INVALID_VALUE;
    case DRIVER_OUT_OF_MEMORY: return ALLOC_FAILED;
    default: return NOT_INITIALIZED;
    }
}

static inline int execution_status(int driver_result) {
    return driver_result ? EXECUTION_FAILED : SUCCESS;
}
