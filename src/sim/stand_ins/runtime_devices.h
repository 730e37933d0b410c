// Choosing a device and asking about it, for `libcudart.so.12.c`. The current device is that of
// the driver's current context, so programs may mix the two interfaces.
#pragma once

#include "runtime_errors.h"

int cuDriverGetVersion(int *version);
int cuDeviceGetCount(int *count);
int cuDeviceGetName(char *name, int bytes, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuCtxGetDevice(int *device);
int cuCtxSynchronize(void);

enum { RUNTIME_VERSION = 12080 };
enum { ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };

// The parts of `cudaDeviceProp` that are filled in. The rest reads as zero.
enum { PROPERTIES_BYTES = 1032, NAME_BYTES = 256, TOTAL_MEMORY_OFFSET = 288 };
static const struct property {
    int offset, attribute;
    enum { INT, SIZE } type;
} PROPERTIES[] = {
    {296, 8, SIZE},              // sharedMemPerBlock
    {304, 12, INT},              // regsPerBlock
    {308, 10, INT},              // warpSize
    {320, 1, INT},               // maxThreadsPerBlock
    {324, 2, INT},               // maxThreadsDim[0]
    {328, 3, INT},               // maxThreadsDim[1]
    {332, 4, INT},               // maxThreadsDim[2]
    {336, 5, INT},               // maxGridSize[0]
    {340, 6, INT},               // maxGridSize[1]
    {344, 7, INT},               // maxGridSize[2]
    {360, ATTRIBUTE_MAJOR, INT}, // major
    {364, ATTRIBUTE_MINOR, INT}, // minor
    {388, 16, INT},              // multiProcessorCount
    {604, 41, INT},              // unifiedAddressing
    {624, 39, INT},              // maxThreadsPerMultiProcessor
    {652, 83, INT},              // managedMemory
    {744, 115, INT},             // memoryPoolsSupported
};

static int fill_properties(char *properties, int device) {
    if (!properties) return INVALID_VALUE;
    memset(properties, 0, PROPERTIES_BYTES);
    int result = cuDeviceGetName(properties, NAME_BYTES, device);
    if (!result) result = cuDeviceTotalMem_v2((size_t *)(properties + TOTAL_MEMORY_OFFSET), device);
    for (size_t i = 0; !result && i < LENGTH(PROPERTIES); i++) {
        int value = 0;
        result = cuDeviceGetAttribute(&value, PROPERTIES[i].attribute, device);
        void *field = properties + PROPERTIES[i].offset;
        if (PROPERTIES[i].type == SIZE) *(size_t *)field = value;
        if (PROPERTIES[i].type == INT) *(int *)field = value;
    }
    return result;
}

static int reset_device(void) {
    int device, result = cuCtxGetDevice(&device);
    return result ? result : cuDevicePrimaryCtxReset_v2(device);
}

int cudaRuntimeGetVersion(int *version) {
    if (!version) return remember(INVALID_VALUE);
    *version = RUNTIME_VERSION;
    return SUCCESS;
}

int cudaDriverGetVersion(int *version) { return remember(cuDriverGetVersion(version)); }
int cudaSetDevice(int device) { return remember(use_device(device)); }

ENTRY(cudaGetDevice, (int *device), cuCtxGetDevice(device))
ENTRY(cudaGetDeviceCount, (int *count), cuDeviceGetCount(count))
ENTRY(cudaGetDeviceProperties_v2, (char *properties, int device),
      fill_properties(properties, device))
ENTRY(cudaDeviceGetAttribute, (int *value, int attribute, int device),
      cuDeviceGetAttribute(value, attribute, device))
ENTRY(cudaDeviceSynchronize, (void), cuCtxSynchronize())
ENTRY(cudaDeviceReset, (void), reset_device())
