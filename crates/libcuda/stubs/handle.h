// The handles of cuBLAS, cuBLASLt, cuRAND and NCCL. These functions return the driver's result.
#pragma once

#include "stub.h"

enum { HANDLE_DEVICE_BYTES = 1024 };

struct handle {
    void *context;
    // Real handles hold device memory too, so a program that leaks them must show growth.
    void *device_memory;
    void *stream;
    // cuBLAS's pointer mode, or cuRAND's kind of generator.
    int mode;
    int math_mode;
};

// Runs `call` in the handle's context, since a handle may be used or dropped on any thread.
#define IN_CONTEXT_OF(handle, call)                                 \
    ({                                                              \
        void *previous = NULL;                                      \
        int outcome = cuCtxGetCurrent(&previous);                   \
        if (!outcome) outcome = cuCtxSetCurrent((handle)->context); \
        if (!outcome) {                                             \
            outcome = (call);                                       \
            cuCtxSetCurrent(previous);                              \
        }                                                           \
        outcome;                                                    \
    })

// Skips a kernel that is named after the calling entry point and uses the pointers given.
#define SKIP(handle, stream, ...)                                          \
    ({                                                                     \
        const void *pointers[] = {__VA_ARGS__};                            \
        handle_skip(handle, __func__, stream, pointers, LENGTH(pointers)); \
    })

static inline int handle_create(struct handle **created, int mode) {
    if (!created) return DRIVER_INVALID_VALUE;
    struct handle *handle = calloc(1, sizeof *handle);
    if (!handle) return DRIVER_OUT_OF_MEMORY;
    handle->mode = mode;
    int result = ensure_context();
    if (!result) result = cuCtxGetCurrent(&handle->context);
    if (!result) result = cuMemAlloc_v2(&handle->device_memory, HANDLE_DEVICE_BYTES);
    if (result) free(handle);
    *created = result ? NULL : handle;
    return result;
}

static inline int handle_destroy(struct handle *handle) {
    int result = IN_CONTEXT_OF(handle, cuMemFree_v2(handle->device_memory));
    free(handle);
    return result;
}

// Null pointers stand for operands that the call does not have.
static inline int handle_skip(const struct handle *handle, const char *name, void *stream,
                              const void **pointers, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (pointers[i]) pointers[kept++] = pointers[i];
    }
    return IN_CONTEXT_OF(handle, leakgate_skip(name, stream, pointers, kept));
}
