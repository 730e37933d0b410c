// What every stub for an NVIDIA library needs from the simulator's `libcuda.so.1`.
//
// The declarations are ours, so that building needs no toolkit. They keep the calling convention
// and no more: enums and statuses are `int`, and handles and device addresses are `void *`.
// MAJOR is the number that ends the name of the library being built.
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Most arguments matter only to the arithmetic, which is skipped.
#pragma GCC diagnostic ignored "-Wunused-parameter"

// Names an entry point in the report as lacking.
void leakgate_lacks(const char *name);
// Queues a kernel that is skipped, and checks each pointer for use after free.
int leakgate_skip(const char *name, void *stream, const void *const *pointers, size_t count);

int cuInit(unsigned flags);
int cuDeviceGet(int *device, int ordinal);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxGetCurrent(void **context);
int cuCtxSetCurrent(void *context);
int cuCtxGetDevice(int *device);
int cuMemAlloc_v2(void **address, size_t bytes);
int cuMemFree_v2(void *address);
int cuStreamSynchronize(void *stream);
int cuStreamWaitEvent(void *stream, void *event, unsigned flags);
int cuEventCreate(void **event, unsigned flags);
int cuEventRecord(void *event, void *stream);
int cuEventDestroy_v2(void *event);

enum { DRIVER_INVALID_VALUE = 1, DRIVER_OUT_OF_MEMORY = 2, DRIVER_INVALID_DEVICE = 101 };
enum { DEVICES_MAX = 64 };

#define LENGTH(array) (sizeof(array) / sizeof *(array))

// Defines an entry point that is only named in the report, for each name in `libraries.txt`. C
// callers clean up their own arguments, so one signature serves for all. It fills the register,
// since a few return a size or a pair. The library's file defines NOT_SUPPORTED.
#define LACKS(name)            \
    long name(void) {          \
        leakgate_lacks(#name); \
        return NOT_SUPPORTED;  \
    }

// What a library says of any status of its own.
#define EXPLAINS(name) \
    const char *name(void) { return "not supported by leakgate's simulator, or refused by it"; }

// Makes a device's primary context current. It is retained once, and kept until the process ends.
static inline int use_device(int ordinal) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *retained[DEVICES_MAX];
    if (ordinal < 0 || ordinal >= DEVICES_MAX) return DRIVER_INVALID_DEVICE;
    int device, result = cuInit(0);
    if (!result) result = cuDeviceGet(&device, ordinal);
    if (result) return result;
    pthread_mutex_lock(&lock);
    if (!retained[ordinal]) result = cuDevicePrimaryCtxRetain(&retained[ordinal], device);
    void *context = retained[ordinal];
    pthread_mutex_unlock(&lock);
    return result ? result : cuCtxSetCurrent(context);
}

// NVIDIA's libraries work in the thread's context, and fall back on device 0 if it has none.
static inline int ensure_context(void) {
    void *context = NULL;
    int result = cuInit(0);
    if (!result) result = cuCtxGetCurrent(&context);
    return result || context ? result : use_device(0);
}
