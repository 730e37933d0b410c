// The pools of stream-ordered memory, for `libcudart.c`. Their handles, attributes and structs are
// the driver's own.
#pragma once

#include "runtime_errors.h"

int cuDeviceGetDefaultMemPool(void **pool, int device);
int cuDeviceGetMemPool(void **pool, int device);
int cuDeviceSetMemPool(int device, void *pool);
int cuMemPoolCreate(void **pool, const void *properties);
int cuMemPoolDestroy(void *pool);
int cuMemPoolTrimTo(void *pool, size_t bytes);
int cuMemPoolGetAttribute(void *pool, int attribute, void *value);
int cuMemPoolSetAttribute(void *pool, int attribute, void *value);
int cuMemPoolGetAccess(int *flags, void *pool, void *location);
int cuMemPoolSetAccess(void *pool, const void *grants, size_t count);
int cuMemAllocFromPoolAsync(void **address, size_t bytes, void *pool, void *stream);

ENTRY(cudaDeviceGetDefaultMemPool, (void **pool, int device), cuDeviceGetDefaultMemPool(pool, device))
ENTRY(cudaDeviceGetMemPool, (void **pool, int device), cuDeviceGetMemPool(pool, device))
ENTRY(cudaDeviceSetMemPool, (int device, void *pool), cuDeviceSetMemPool(device, pool))
ENTRY(cudaMemPoolCreate, (void **pool, const void *properties), cuMemPoolCreate(pool, properties))
ENTRY(cudaMemPoolDestroy, (void *pool), cuMemPoolDestroy(pool))
ENTRY(cudaMemPoolTrimTo, (void *pool, size_t bytes), cuMemPoolTrimTo(pool, bytes))
ENTRY(cudaMemPoolGetAttribute, (void *pool, int attribute, void *value),
      cuMemPoolGetAttribute(pool, attribute, value))
ENTRY(cudaMemPoolSetAttribute, (void *pool, int attribute, void *value),
      cuMemPoolSetAttribute(pool, attribute, value))
ENTRY(cudaMemPoolGetAccess, (int *flags, void *pool, void *location),
      cuMemPoolGetAccess(flags, pool, location))
ENTRY(cudaMemPoolSetAccess, (void *pool, const void *grants, size_t count),
      cuMemPoolSetAccess(pool, grants, count))
STREAM_ENTRY(cudaMallocFromPoolAsync, (void **address, size_t bytes, void *pool, void *stream),
             cuMemAllocFromPoolAsync(address, bytes, pool, stream))

// PyTorch adds the memory of graphs to its pool's. There are no graphs, so all of that is zero.
ENTRY(cudaDeviceGetGraphMemAttribute, (int device, int attribute, uint64_t *value),
      value ? (*value = 0) : DRIVER_INVALID_VALUE)
ENTRY(cudaDeviceSetGraphMemAttribute, (int device, int attribute, const uint64_t *value),
      value && *value == 0 ? 0 : DRIVER_INVALID_VALUE)
