// Stands in for the CUDA runtime, on top of the driver. NVIDIA's own runtime cannot run on the
// simulator, because it uses the driver's undocumented export tables.

#include "runtime_devices.h"
#include "runtime_errors.h"
#include "runtime_launches.h"

int cuMemGetInfo_v2(size_t *available, size_t *total);
int cuMemAllocAsync(void **address, size_t bytes, void *stream);
int cuMemAllocManaged(void **address, size_t bytes, unsigned flags);
int cuMemHostAlloc(void **address, size_t bytes, unsigned flags);
int cuMemFreeAsync(void *address, void *stream);
int cuMemFreeHost(void *address);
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
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamDestroy_v2(void *stream);
int cuStreamQuery(void *stream);
int cuStreamWaitEvent(void *stream, void *event, unsigned flags);
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data);
int cuEventCreate(void **event, unsigned flags);
int cuEventDestroy_v2(void *event);
int cuEventRecord(void *event, void *stream);
int cuEventQuery(void *event);
int cuEventSynchronize(void *event);
int cuEventElapsedTime(float *milliseconds, void *start, void *end);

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

// Streams, events and their flags are the driver's own. A priority is only a hint.
ENTRY(cudaStreamCreate, (void **stream), cuStreamCreate(stream, 0))
ENTRY(cudaStreamCreateWithFlags, (void **stream, unsigned flags), cuStreamCreate(stream, flags))
ENTRY(cudaStreamCreateWithPriority, (void **stream, unsigned flags, int priority),
      cuStreamCreate(stream, flags))
ENTRY(cudaStreamDestroy, (void *stream), cuStreamDestroy_v2(stream))
STREAM_ENTRY(cudaStreamQuery, (void *stream), cuStreamQuery(stream))
STREAM_ENTRY(cudaStreamSynchronize, (void *stream), cuStreamSynchronize(stream))
STREAM_ENTRY(cudaStreamWaitEvent, (void *stream, void *event, unsigned flags),
             cuStreamWaitEvent(stream, event, flags))
STREAM_ENTRY(cudaLaunchHostFunc, (void *stream, void (*function)(void *), void *data),
             cuLaunchHostFunc(stream, function, data))
ENTRY(cudaEventCreate, (void **event), cuEventCreate(event, 0))
ENTRY(cudaEventCreateWithFlags, (void **event, unsigned flags), cuEventCreate(event, flags))
ENTRY(cudaEventDestroy, (void *event), cuEventDestroy_v2(event))
STREAM_ENTRY(cudaEventRecord, (void *event, void *stream), cuEventRecord(event, stream))
ENTRY(cudaEventQuery, (void *event), cuEventQuery(event))
ENTRY(cudaEventSynchronize, (void *event), cuEventSynchronize(event))
ENTRY(cudaEventElapsedTime, (float *milliseconds, void *start, void *end),
      cuEventElapsedTime(milliseconds, start, end))

// Common enough that a program should get a report, and not the loader's "undefined symbol".
RUNTIME_LACKS(cudaDeviceCanAccessPeer)
RUNTIME_LACKS(cudaDeviceEnablePeerAccess)
RUNTIME_LACKS(cudaGetSymbolAddress)
RUNTIME_LACKS(cudaGraphDestroy)
RUNTIME_LACKS(cudaGraphExecDestroy)
RUNTIME_LACKS(cudaGraphInstantiate)
RUNTIME_LACKS(cudaGraphLaunch)
RUNTIME_LACKS(cudaGraphLaunch_ptsz)
RUNTIME_LACKS(cudaHostGetDevicePointer)
RUNTIME_LACKS(cudaHostRegister)
RUNTIME_LACKS(cudaHostUnregister)
RUNTIME_LACKS(cudaLaunchCooperativeKernel)
RUNTIME_LACKS(cudaLaunchCooperativeKernel_ptsz)
RUNTIME_LACKS(cudaLaunchKernelExC)
RUNTIME_LACKS(cudaLaunchKernelExC_ptsz)
RUNTIME_LACKS(cudaMallocPitch)
RUNTIME_LACKS(cudaMemPrefetchAsync)
RUNTIME_LACKS(cudaMemPrefetchAsync_ptsz)
RUNTIME_LACKS(cudaMemcpy2D)
RUNTIME_LACKS(cudaMemcpy2D_ptds)
RUNTIME_LACKS(cudaMemcpy2DAsync)
RUNTIME_LACKS(cudaMemcpy2DAsync_ptsz)
RUNTIME_LACKS(cudaMemcpyFromSymbol)
RUNTIME_LACKS(cudaMemcpyFromSymbol_ptds)
RUNTIME_LACKS(cudaMemcpyPeer)
RUNTIME_LACKS(cudaMemcpyPeerAsync)
RUNTIME_LACKS(cudaMemcpyToSymbol)
RUNTIME_LACKS(cudaMemcpyToSymbol_ptds)
RUNTIME_LACKS(cudaPointerGetAttributes)
RUNTIME_LACKS(cudaStreamAddCallback)
RUNTIME_LACKS(cudaStreamAddCallback_ptsz)
RUNTIME_LACKS(cudaStreamBeginCapture)
RUNTIME_LACKS(cudaStreamBeginCapture_ptsz)
RUNTIME_LACKS(cudaStreamEndCapture)
RUNTIME_LACKS(cudaStreamEndCapture_ptsz)
