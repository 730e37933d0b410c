// Stands in for the CUDA runtime, on top of the driver. NVIDIA's own runtime cannot run on the
// simulator, because it uses the driver's undocumented export tables.

#include "runtime_devices.h"
#include "runtime_errors.h"
#include "runtime_launches.h"
#include "runtime_pools.h"

int cuMemGetInfo_v2(size_t *available, size_t *total);
int cuMemAllocAsync(void **address, size_t bytes, void *stream);
int cuMemAllocManaged(void **address, size_t bytes, unsigned flags);
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags);
int cuMemFreeAsync(void *address, void *stream);
int cuMemFreeHost(void *address);
int cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags);
int cuMemHostUnregister(void *address);
int cuMemHostGetDevicePointer_v2(void **on_device, void *address, unsigned flags);
int cuPointerGetAttribute(void *answer, int attribute, const void *address);
int cuMemsetD8_v2(void *address, unsigned char value, size_t bytes);
int cuMemsetD8Async(void *address, unsigned char value, size_t bytes, void *stream);
int cuMemcpy(void *to, const void *from, size_t bytes);
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes);
int cuMemcpyDtoD_v2(void *to, const void *from, size_t bytes);
int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority);
int cuCtxGetStreamPriorityRange(int *least, int *greatest);
int cuStreamGetPriority(void *stream, int *priority);
int cuStreamIsCapturing(void *stream, int *status);
int cuStreamAddCallback(void *stream, void *function, void *data, unsigned flags);
int cuStreamDestroy_v2(void *stream);
int cuStreamQuery(void *stream);
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data);
int cuEventQuery(void *event);
int cuEventSynchronize(void *event);
int cuEventElapsedTime(float *milliseconds, void *start, void *end);
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                        int *status);

// Unlike the driver, the runtime allocates zero bytes as a null pointer, and frees that.
static int allocate_nothing(void **address) {
    if (!address) return INVALID_VALUE;
    *address = NULL;
    return SUCCESS;
}

#define ALLOCATE(call) (bytes ? call : allocate_nothing(address))
ENTRY(cudaMalloc, (void **address, size_t bytes), ALLOCATE(cuMemAlloc_v2(address, bytes)))
STREAM_ENTRY(cudaMallocAsync, (void **address, size_t bytes, void *stream),
             ALLOCATE(cuMemAllocAsync(address, bytes, stream)))
ENTRY(cudaMallocManaged, (void **address, size_t bytes, unsigned flags),
      ALLOCATE(cuMemAllocManaged(address, bytes, flags)))
ENTRY(cudaMallocHost, (void **address, size_t bytes), ALLOCATE(cuMemHostAlloc(address, bytes, 0)))
ENTRY(cudaHostAlloc, (void **address, size_t bytes, unsigned flags),
      ALLOCATE(cuMemHostAlloc(address, bytes, flags)))

ENTRY(cudaFree, (void *address), address ? cuMemFree_v2(address) : SUCCESS)
STREAM_ENTRY(cudaFreeAsync, (void *address, void *stream),
             address ? cuMemFreeAsync(address, stream) : SUCCESS)
ENTRY(cudaFreeHost, (void *address), address ? cuMemFreeHost(address) : SUCCESS)
ENTRY(cudaHostRegister, (void *address, size_t bytes, unsigned flags),
      cuMemHostRegister_v2(address, bytes, flags))
ENTRY(cudaHostUnregister, (void *address), cuMemHostUnregister(address))
ENTRY(cudaHostGetDevicePointer, (void **on_device, void *address, unsigned flags),
      cuMemHostGetDevicePointer_v2(on_device, address, flags))

// The start of `cudaPointerAttributes`.
struct pointer_attributes {
    enum { UNREGISTERED, HOST, DEVICE, MANAGED } type;
    int device;
    const void *on_device, *on_host;
};

// Unlike the driver, the runtime has an answer for memory that it does not know.
static int describe_pointer(struct pointer_attributes *attributes, const void *address) {
    enum { TYPE = 2, IS_MANAGED = 8, ORDINAL = 9, NO_DEVICE = -2 };
    if (!attributes) return INVALID_VALUE;
    *attributes = (struct pointer_attributes){UNREGISTERED, NO_DEVICE, NULL, address};
    int is_managed = 0, result = cuPointerGetAttribute(&attributes->type, TYPE, address);
    if (result == DRIVER_INVALID_VALUE) return SUCCESS;
    if (!result) result = cuPointerGetAttribute(&attributes->device, ORDINAL, address);
    if (!result) result = cuPointerGetAttribute(&is_managed, IS_MANAGED, address);
    if (is_managed) attributes->type = MANAGED;
    attributes->on_device = address;
    if (attributes->type == DEVICE) attributes->on_host = NULL;
    return result;
}

ENTRY(cudaPointerGetAttributes, (struct pointer_attributes *attributes, const void *address),
      describe_pointer(attributes, address))
ENTRY(cudaMemGetInfo, (size_t *available, size_t *total), cuMemGetInfo_v2(available, total))
ENTRY(cudaMemset, (void *address, int value, size_t bytes),
      bytes ? cuMemsetD8_v2(address, value, bytes) : SUCCESS)
ENTRY(cudaMemset_ptds, (void *address, int value, size_t bytes),
      bytes ? cuMemsetD8Async(address, value, bytes, PER_THREAD_STREAM) : SUCCESS)
STREAM_ENTRY(cudaMemsetAsync, (void *address, int value, size_t bytes, void *stream),
             bytes ? cuMemsetD8Async(address, value, bytes, stream) : SUCCESS)

enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED };

static int copy(void *to, const void *from, size_t bytes, int direction) {
    switch (direction) {
    case HOST_TO_DEVICE: return cuMemcpyHtoD_v2(to, from, bytes);
    case DEVICE_TO_HOST: return cuMemcpyDtoH_v2(to, from, bytes);
    case DEVICE_TO_DEVICE: return cuMemcpyDtoD_v2(to, from, bytes);
    case HOST_TO_HOST:
    case INFERRED: return cuMemcpy(to, from, bytes);
    default: return INVALID_MEMCPY_DIRECTION;
    }
}

static int copy_async(void *to, const void *from, size_t bytes, int direction, void *stream) {
    switch (direction) {
    case HOST_TO_DEVICE: return cuMemcpyHtoDAsync_v2(to, from, bytes, stream);
    case DEVICE_TO_HOST: return cuMemcpyDtoHAsync_v2(to, from, bytes, stream);
    case DEVICE_TO_DEVICE: return cuMemcpyDtoDAsync_v2(to, from, bytes, stream);
    case HOST_TO_HOST:
    case INFERRED: return cuMemcpyAsync(to, from, bytes, stream);
    default: return INVALID_MEMCPY_DIRECTION;
    }
}

// As on the legacy stream, the host does not wait for a copy within the device.
static int copy_per_thread(void *to, const void *from, size_t bytes, int direction) {
    int result = copy_async(to, from, bytes, direction, PER_THREAD_STREAM);
    return result || direction == DEVICE_TO_DEVICE ? result
                                                   : cuStreamSynchronize(PER_THREAD_STREAM);
}

ENTRY(cudaMemcpy, (void *to, const void *from, size_t bytes, int direction),
      bytes ? copy(to, from, bytes, direction) : SUCCESS)
ENTRY(cudaMemcpy_ptds, (void *to, const void *from, size_t bytes, int direction),
      bytes ? copy_per_thread(to, from, bytes, direction) : SUCCESS)
STREAM_ENTRY(cudaMemcpyAsync,
             (void *to, const void *from, size_t bytes, int direction, void *stream),
             bytes ? copy_async(to, from, bytes, direction, stream) : SUCCESS)
// Addresses are unified, so they say which devices are meant.
ENTRY(cudaMemcpyPeerAsync,
      (void *to, int to_device, const void *from, int from_device, size_t bytes, void *stream),
      cuMemcpyDtoDAsync_v2(to, from, bytes, stream))

// Streams, events and their flags are the driver's own.
ENTRY(cudaStreamCreate, (void **stream), cuStreamCreateWithPriority(stream, 0, 0))
ENTRY(cudaStreamCreateWithFlags, (void **stream, unsigned flags),
      cuStreamCreateWithPriority(stream, flags, 0))
ENTRY(cudaStreamCreateWithPriority, (void **stream, unsigned flags, int priority),
      cuStreamCreateWithPriority(stream, flags, priority))
ENTRY(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest),
      cuCtxGetStreamPriorityRange(least, greatest))
STREAM_ENTRY(cudaStreamGetPriority, (void *stream, int *priority),
             cuStreamGetPriority(stream, priority))
ENTRY(cudaStreamDestroy, (void *stream), cuStreamDestroy_v2(stream))
STREAM_ENTRY(cudaStreamQuery, (void *stream), cuStreamQuery(stream))
STREAM_ENTRY(cudaStreamSynchronize, (void *stream), cuStreamSynchronize(stream))
STREAM_ENTRY(cudaStreamWaitEvent, (void *stream, void *event, unsigned flags),
             cuStreamWaitEvent(stream, event, flags))
STREAM_ENTRY(cudaLaunchHostFunc, (void *stream, void (*function)(void *), void *data),
             cuLaunchHostFunc(stream, function, data))
STREAM_ENTRY(cudaStreamAddCallback, (void *stream, void *function, void *data, unsigned flags),
             cuStreamAddCallback(stream, function, data, flags))
ENTRY(cudaEventCreate, (void **event), cuEventCreate(event, 0))
ENTRY(cudaEventCreateWithFlags, (void **event, unsigned flags), cuEventCreate(event, flags))
ENTRY(cudaEventDestroy, (void *event), cuEventDestroy_v2(event))
STREAM_ENTRY(cudaEventRecord, (void *event, void *stream), cuEventRecord(event, stream))
STREAM_ENTRY(cudaEventRecordWithFlags, (void *event, void *stream, unsigned flags),
             cuEventRecord(event, stream))
ENTRY(cudaEventQuery, (void *event), cuEventQuery(event))
ENTRY(cudaEventSynchronize, (void *event), cuEventSynchronize(event))
ENTRY(cudaEventElapsedTime, (float *milliseconds, void *start, void *end),
      cuEventElapsedTime(milliseconds, start, end))

// A capture cannot begin, but PyTorch asks about one all the time. The rest of the answer is given
// only during a capture.
STREAM_ENTRY(cudaStreamIsCapturing, (void *stream, int *status),
             cuStreamIsCapturing(stream, status))
STREAM_ENTRY(cudaStreamGetCaptureInfo, (void *stream, int *status),
             cuStreamIsCapturing(stream, status))

int cudaThreadExchangeStreamCaptureMode(int *mode) {
    static _Thread_local int current;
    if (!mode) return remember(INVALID_VALUE);
    int previous = current;
    current = *mode;
    *mode = previous;
    return SUCCESS;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     uint64_t flags, int *status) {
    return remember(cuGetProcAddress_v2(name, function, version, flags, status));
}
