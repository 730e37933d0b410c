// What nvcc's generated code calls to register and launch kernels, for `libcudart.c`.
//
// Registration runs in static constructors, so it must not touch the driver: a program that never
// uses CUDA, or that forks first, would start it.
#pragma once

#include "runtime_devices.h"

enum { BLOCK_THREADS_MAX = 1024, NESTED_LAUNCHES_MAX = 16 };

struct dim3 {
    unsigned x, y, z;
};

struct kernel {
    const void *host_function;
    const char *name;
    struct kernel *next_in_bucket, *next_in_binary;
};

struct binary {
    struct kernel *kernels;
};

// PyTorch registers tens of thousands of kernels, and each launch looks one up.
enum { BUCKET_BITS = 14 };
static struct kernel *buckets[1 << BUCKET_BITS];
static pthread_mutex_t kernels_lock = PTHREAD_MUTEX_INITIALIZER;

static struct kernel **bucket_of(const void *host_function) {
    return &buckets[(uint64_t)host_function * 0x9e3779b97f4a7c15 >> (64 - BUCKET_BITS)];
}

struct binary *__cudaRegisterFatBinary(void *image) { return calloc(1, sizeof(struct binary)); }
void __cudaRegisterFatBinaryEnd(void *binary) {}
void __cudaRegisterVar(void) {}

// Unoptimised code refers to this, but only code with `__managed__` variables calls it.
char __cudaInitModule(void *binary) {
    leakgate_lacks(__func__);
    return 0;
}

void __cudaRegisterFunction(struct binary *binary, const void *host_function, char *device_function,
                            const char *name) {
    struct kernel *kernel = binary ? malloc(sizeof *kernel) : NULL;
    if (!kernel) return;
    pthread_mutex_lock(&kernels_lock);
    struct kernel **bucket = bucket_of(host_function);
    *kernel = (struct kernel){host_function, name, *bucket, binary->kernels};
    *bucket = binary->kernels = kernel;
    pthread_mutex_unlock(&kernels_lock);
}

// The names live in the binary, which may be about to be unloaded.
void __cudaUnregisterFatBinary(struct binary *binary) {
    pthread_mutex_lock(&kernels_lock);
    while (binary && binary->kernels) {
        struct kernel *kernel = binary->kernels, **link = bucket_of(kernel->host_function);
        while (*link != kernel)
            link = &(*link)->next_in_bucket;
        *link = kernel->next_in_bucket;
        binary->kernels = kernel->next_in_binary;
        free(kernel);
    }
    pthread_mutex_unlock(&kernels_lock);
    free(binary);
}

static const char *kernel_name(const void *host_function) {
    pthread_mutex_lock(&kernels_lock);
    const struct kernel *kernel = *bucket_of(host_function);
    while (kernel && kernel->host_function != host_function)
        kernel = kernel->next_in_bucket;
    const char *name = kernel ? kernel->name : NULL;
    pthread_mutex_unlock(&kernels_lock);
    return name;
}

int __cudaGetKernel(const void **kernel, const void *host_function) {
    *kernel = host_function;
    return SUCCESS;
}

// A stack, since evaluating one launch's arguments may make another launch.
static _Thread_local struct configuration {
    struct dim3 grid, block;
    size_t shared_bytes;
    void *stream;
} configurations[NESTED_LAUNCHES_MAX];
static _Thread_local size_t configuration_count;

unsigned __cudaPushCallConfiguration(struct dim3 grid, struct dim3 block, size_t shared_bytes,
                                     void *stream) {
    if (configuration_count == NESTED_LAUNCHES_MAX) return remember(INVALID_CONFIGURATION);
    configurations[configuration_count++] =
        (struct configuration){grid, block, shared_bytes, stream};
    return SUCCESS;
}

int __cudaPopCallConfiguration(struct dim3 *grid, struct dim3 *block, size_t *shared_bytes,
                               void **stream) {
    if (!configuration_count) return remember(MISSING_CONFIGURATION);
    const struct configuration *top = &configurations[--configuration_count];
    *grid = top->grid;
    *block = top->block;
    *shared_bytes = top->shared_bytes;
    *stream = top->stream;
    return SUCCESS;
}

static double volume(struct dim3 shape) { return (double)shape.x * shape.y * shape.z; }

// The arguments go unchecked, because only the compiled kernel knows their number and sizes.
static int launch(const void *host_function, struct dim3 grid, struct dim3 block, void *stream) {
    const char *name = kernel_name(host_function);
    if (!name) return INVALID_DEVICE_FUNCTION;
    if (volume(grid) == 0 || volume(block) == 0 || volume(block) > BLOCK_THREADS_MAX) {
        return INVALID_CONFIGURATION;
    }
    const void *none = NULL;
    return leakgate_skip(name, stream, &none, 0);
}

#define LAUNCH(name)                                                                         \
    STREAM_ENTRY(name,                                                                       \
                 (const void *kernel, struct dim3 grid, struct dim3 block, void **arguments, \
                  size_t shared_bytes, void *stream),                                        \
                 launch(kernel, grid, block, stream))
LAUNCH(cudaLaunchKernel)
LAUNCH(__cudaLaunchKernel)
LAUNCH(cudaLaunchCooperativeKernel)

// The start of `cudaLaunchConfig_t` is a configuration.
static int launch_with(const struct configuration *with, const void *kernel, void *null_stream) {
    if (!with) return INVALID_VALUE;
    return launch(kernel, with->grid, with->block, with->stream ? with->stream : null_stream);
}

ENTRY(cudaLaunchKernelExC, (const struct configuration *with, const void *kernel),
      launch_with(with, kernel, NULL))
ENTRY(cudaLaunchKernelExC_ptsz, (const struct configuration *with, const void *kernel),
      launch_with(with, kernel, PER_THREAD_STREAM))

ENTRY(cudaFuncSetAttribute, (const void *kernel, int attribute, int value),
      kernel_name(kernel) ? SUCCESS : INVALID_DEVICE_FUNCTION)

struct kernel_attributes {
    size_t shared_bytes, constant_bytes, local_bytes;
    int block_threads_max, registers, ptx_version, binary_version;
    int others[25];
};

// Thrust, which candle's kernels use, chooses its algorithms by a kernel's PTX version.
static int fill_attributes(struct kernel_attributes *attributes, const void *kernel) {
    if (!attributes) return INVALID_VALUE;
    if (!kernel_name(kernel)) return INVALID_DEVICE_FUNCTION;
    int device, major = 0, minor = 0, result = cuCtxGetDevice(&device);
    if (!result) result = cuDeviceGetAttribute(&major, ATTRIBUTE_MAJOR, device);
    if (!result) result = cuDeviceGetAttribute(&minor, ATTRIBUTE_MINOR, device);
    *attributes = (struct kernel_attributes){
        .block_threads_max = BLOCK_THREADS_MAX,
        .ptx_version = 10 * major + minor,
        .binary_version = 10 * major + minor,
    };
    return result;
}

ENTRY(cudaFuncGetAttributes, (struct kernel_attributes *attributes, const void *kernel),
      fill_attributes(attributes, kernel))

// Callers size their grids by this, so it must not be zero.
#define OCCUPANCY(name) ENTRY(name, (int *blocks), blocks ? (*blocks = 1, SUCCESS) : INVALID_VALUE)
OCCUPANCY(cudaOccupancyMaxActiveBlocksPerMultiprocessor)
OCCUPANCY(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)
