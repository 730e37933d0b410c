// The runtime's errors, for `libcudart.c`. Where the driver has the same error, it has the
// same number, so the driver's results pass through.
#pragma once

#include "stub.h"

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    INVALID_CONFIGURATION = 9,
    INVALID_MEMCPY_DIRECTION = 21,
    MISSING_CONFIGURATION = 52,
    INVALID_DEVICE_FUNCTION = 98,
    NOT_READY = 600,
    NOT_SUPPORTED = 801,
};

static const struct error {
    int code;
    const char *name, *meaning;
} ERRORS[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "an argument is not valid"},
    {DRIVER_OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {3, "cudaErrorInitializationError", "the driver could not start"},
    {INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "the launch's shape is not valid"},
    {INVALID_MEMCPY_DIRECTION, "cudaErrorInvalidMemcpyDirection", "no such direction of copy"},
    {MISSING_CONFIGURATION, "cudaErrorMissingConfiguration", "the launch has no shape"},
    {INVALID_DEVICE_FUNCTION, "cudaErrorInvalidDeviceFunction", "no such kernel"},
    {100, "cudaErrorNoDevice", "there is no device"},
    {DRIVER_INVALID_DEVICE, "cudaErrorInvalidDevice", "no such device"},
    {201, "cudaErrorDeviceUninitialized", "the context is not valid"},
    {400, "cudaErrorInvalidResourceHandle", "no such stream or event"},
    {NOT_READY, "cudaErrorNotReady", "the work has not finished"},
    {700, "cudaErrorIllegalAddress", "the device used an illegal address"},
    {709, "cudaErrorContextIsDestroyed", "the context was destroyed"},
    {712, "cudaErrorHostMemoryAlreadyRegistered", "the memory is already registered"},
    {713, "cudaErrorHostMemoryNotRegistered", "the memory is not registered"},
    {NOT_SUPPORTED, "cudaErrorNotSupported", "not supported by leakgate's simulator"},
};

static struct error describe(int code) {
    for (size_t i = 0; i < LENGTH(ERRORS); i++) {
        if (ERRORS[i].code == code) return ERRORS[i];
    }
    return (struct error){code, "cudaErrorUnknown", "unknown error"};
}

const char *cudaGetErrorName(int code) { return describe(code).name; }
const char *cudaGetErrorString(int code) { return describe(code).meaning; }

static _Thread_local int last_error;

// Work that is still running is no error.
static int remember(int result) {
    if (result && result != NOT_READY) last_error = result;
    return result;
}

int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
    int error = last_error;
    last_error = SUCCESS;
    return error;
}

// Defines an entry point that evaluates `call` once the thread has a context.
#define ENTRY(name, parameters, call)              \
    int name parameters {                          \
        int result = ensure_context();             \
        return remember(result ? result : (call)); \
    }

// Code built with `--default-stream per-thread`, as candle's is, calls twins of the entry points
// that are suffixed `_ptsz` or `_ptds`. To them the null stream is this one.
#define PER_THREAD_STREAM ((void *)2)

// Defines an entry point that has a parameter named `stream`, and its per-thread twin.
#define STREAM_ENTRY(name, parameters, call) \
    ENTRY(name, parameters, call)            \
    ENTRY(name##_ptsz, parameters, (stream = stream ? stream : PER_THREAD_STREAM, call))

// Many programs look only at the last error, so a lacking entry point must set it.
#undef LACKS
#define LACKS(name)                     \
    int name(void) {                    \
        leakgate_lacks(#name);          \
        return remember(NOT_SUPPORTED); \
    }
