// Choosing a device and asking about it, for `libcudart.c`. The current device is that of
// the driver's current context, so programs may mix the two interfaces.
#pragma once

#include "runtime_errors.h"

int cuDriverGetVersion(int *version);
int cuDeviceGetCount(int *count);
int cuDeviceGetName(char *name, int bytes, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuDeviceGetUuid_v2(char *uuid, int device);
int cuDeviceGetPCIBusId(char *id, int bytes, int device);
int cuDeviceCanAccessPeer(int *can, int device, int peer);
int cuCtxSynchronize(void);

enum { RUNTIME_VERSION = MAJOR == 12 ? 12080 : 13020 };
enum { ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };

// The parts of `cudaDeviceProp` that are filled in. The rest reads as zero.
// CUDA 13 dropped some fields, which moved the later ones.
#define AT(in_12, in_13) (MAJOR == 12 ? in_12 : in_13)
enum { PROPERTIES_BYTES = AT(1032, 1008), NAME_BYTES = 256 };
enum { UUID_OFFSET = 256, TOTAL_MEMORY_OFFSET = 288 };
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
    {AT(388, 384), 16, INT},     // multiProcessorCount
    {AT(604, 588), 41, INT},     // unifiedAddressing
    {AT(616, 596), 38, INT},     // l2CacheSize
    {AT(624, 604), 39, INT},     // maxThreadsPerMultiProcessor
    {AT(640, 624), 81, SIZE},    // sharedMemPerMultiprocessor
    {AT(648, 632), 82, INT},     // regsPerMultiprocessor
    {AT(652, 636), 83, INT},     // managedMemory
    {AT(696, 672), 97, SIZE},    // sharedMemPerBlockOptin
    {AT(712, 688), 106, INT},    // maxBlocksPerMultiProcessor
    {AT(744, 720), 115, INT},    // memoryPoolsSupported
};

static int fill_properties(char *properties, int device) {
    if (!properties) return INVALID_VALUE;
    memset(properties, 0, PROPERTIES_BYTES);
    int result = cuDeviceGetName(properties, NAME_BYTES, device);
    if (!result) result = cuDeviceGetUuid_v2(properties + UUID_OFFSET, device);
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

// With no device to be seen, callers read the count in spite of the error.
int cudaGetDeviceCount(int *count) {
    if (count) *count = 0;
    int result = cuInit(0);
    return remember(result ? result : cuDeviceGetCount(count));
}

ENTRY(cudaGetDevice, (int *device), cuCtxGetDevice(device))
#if MAJOR == 12
#define cudaGetDeviceProperties cudaGetDeviceProperties_v2
#endif
ENTRY(cudaGetDeviceProperties, (char *properties, int device), fill_properties(properties, device))
ENTRY(cudaDeviceGetPCIBusId, (char *id, int bytes, int device),
      cuDeviceGetPCIBusId(id, bytes, device))
ENTRY(cudaDeviceCanAccessPeer, (int *can, int device, int peer),
      cuDeviceCanAccessPeer(can, device, peer))
// Simulated devices can always reach each other.
ENTRY(cudaDeviceEnablePeerAccess, (int peer, unsigned flags), cuDeviceGet(&peer, peer))
ENTRY(cudaDeviceGetAttribute, (int *value, int attribute, int device),
      cuDeviceGetAttribute(value, attribute, device))
ENTRY(cudaDeviceSynchronize, (void), cuCtxSynchronize())
ENTRY(cudaDeviceReset, (void), reset_device())
