// The part of the CUDA driver API that these programs use. With LIBRARY defined as a file name,
// the functions come from dlopen and cuGetProcAddress_v2, and not from the linker.
#pragma once

#include <stddef.h>

typedef int CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct context *CUcontext;
typedef struct stream *CUstream;
typedef struct event *CUevent;
typedef struct pool *CUpool;
typedef unsigned long long CUhandle;

struct location {
    int type, id;
};
struct access {
    struct location location;
    int flags;
};
// The properties of an allocation and those of a pool start alike.
struct properties {
    int type, handle_types;
    struct location location;
    char rest[72];
};

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801 };
enum { NON_BLOCKING = 1 };

// The base name, the suffix of the symbol, and the parameters.
#define ENTRY_POINTS(X) \
    X(cuInit, , unsigned) \
    X(cuDeviceGet, , CUdevice *, int) \
    X(cuDeviceGetCount, , int *) \
    X(cuDeviceTotalMem, _v2, size_t *, CUdevice) \
    X(cuDevicePrimaryCtxRetain, , CUcontext *, CUdevice) \
    X(cuDevicePrimaryCtxRelease, _v2, CUdevice) \
    X(cuCtxCreate, _v2, CUcontext *, unsigned, CUdevice) \
    X(cuCtxDestroy, _v2, CUcontext) \
    X(cuCtxSetCurrent, , CUcontext) \
    X(cuCtxSynchronize, , void) \
    X(cuMemAlloc, _v2, CUdeviceptr *, size_t) \
    X(cuMemFree, _v2, CUdeviceptr) \
    X(cuMemAllocAsync, , CUdeviceptr *, size_t, CUstream) \
    X(cuMemFreeAsync, , CUdeviceptr, CUstream) \
    X(cuMemPoolCreate, , CUpool *, const struct properties *) \
    X(cuMemPoolDestroy, , CUpool) \
    X(cuMemAddressFree, , CUdeviceptr, size_t) \
    X(cuMemPoolGetAttribute, , CUpool, int, void *) \
    X(cuMemPoolSetAttribute, , CUpool, int, void *) \
    X(cuMemAllocFromPoolAsync, , CUdeviceptr *, size_t, CUpool, CUstream) \
    X(cuMemAddressReserve, , CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long) \
    X(cuMemCreate, , CUhandle *, size_t, const struct properties *, unsigned long long) \
    X(cuMemRelease, , CUhandle) \
    X(cuMemMap, , CUdeviceptr, size_t, size_t, CUhandle, unsigned long long) \
    X(cuMemUnmap, , CUdeviceptr, size_t) \
    X(cuMemSetAccess, , CUdeviceptr, size_t, const struct access *, size_t) \
    X(cuMemHostAlloc, , void **, size_t, unsigned) \
    X(cuMemFreeHost, , void *) \
    X(cuMemsetD8Async, , CUdeviceptr, unsigned char, size_t, CUstream) \
    X(cuMemcpyHtoD, _v2, CUdeviceptr, const void *, size_t) \
    X(cuMemcpyDtoH, _v2, void *, CUdeviceptr, size_t) \
    X(cuMemcpyDtoDAsync, _v2, CUdeviceptr, CUdeviceptr, size_t, CUstream) \
    X(cuStreamCreate, , CUstream *, unsigned) \
    X(cuStreamDestroy, _v2, CUstream) \
    X(cuStreamSynchronize, , CUstream) \
    X(cuStreamWaitEvent, , CUstream, CUevent, unsigned) \
    X(cuEventCreate, , CUevent *, unsigned) \
    X(cuEventDestroy, _v2, CUevent) \
    X(cuEventRecord, , CUevent, CUstream)

#ifdef LIBRARY

#include <assert.h>
#include <dlfcn.h>

#define DECLARE(name, suffix, ...) static CUresult (*name##suffix)(__VA_ARGS__);
ENTRY_POINTS(DECLARE)

// The last version in which every base name stands for the symbol above.
enum { API_VERSION = 11030 };

static void find_entry_points(void) {
    void *library = dlopen(LIBRARY, RTLD_NOW);
    assert(library);
    CUresult (*look_up)(const char *, void *, int, unsigned long long, int *) =
        dlsym(library, "cuGetProcAddress_v2");
    assert(look_up);
#define FIND(name, suffix, ...) \
    look_up(#name, &name##suffix, API_VERSION, 0, NULL); \
    assert(name##suffix);
    ENTRY_POINTS(FIND)
}

#else

#define DECLARE(name, suffix, ...) CUresult name##suffix(__VA_ARGS__);
ENTRY_POINTS(DECLARE)

static void find_entry_points(void) {}

#endif
