// The stubs for NVIDIA's other libraries, as PyTorch uses them.

#include "scenario.h"

struct dim3 {
    unsigned x, y, z;
};

void *__cudaRegisterFatBinary(void *image);
void __cudaRegisterFunction(void *binary, const void *host_function, char *, const char *name);
void __cudaUnregisterFatBinary(void *binary);
int cudaLaunchKernel(const void *, struct dim3 grid, struct dim3 block, void **, size_t, CUstream);
int cudaSetDevice(int device);
int cudaGetLastError(void);
int cudaPointerGetAttributes(void *attributes, const void *address);
int cudaStreamBeginCapture(CUstream, int mode);
int ncclCommWindowDeregister(void *communicator, void *window);
int ncclCommInitAll(void **communicators, int count, const int *devices);
int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclBcast(CUdeviceptr, size_t count, int type, int root, void *communicator, CUstream);

enum { BYTES = 4096, KERNELS = 50000, NO_SUCH_KERNEL = 98, NCCL_INVALID_USAGE = 5 };

static void kernels(void) {
    static char host_functions[KERNELS];
    const struct dim3 one = {1, 1, 1};
    void *binaries[] = {__cudaRegisterFatBinary(NULL), __cudaRegisterFatBinary(NULL)};
    for (int i = 0; i < KERNELS; i++) {
        __cudaRegisterFunction(binaries[i % 2], &host_functions[i], NULL, i % 2 ? "odd" : "even");
    }
    __cudaUnregisterFatBinary(binaries[0]);
    for (int i = 0; i < KERNELS; i++) {
        int result = cudaLaunchKernel(&host_functions[i], one, one, NULL, 0, NULL);
        EXPECT(i % 2 ? SUCCESS : NO_SUCH_KERNEL, result);
    }
}

static void pointers(void) {
    void *addresses[] = {&device, NULL, NULL};
    CHECK(cuMemHostAlloc(&addresses[1], BYTES, 0));
    CHECK(cudaSetDevice(1));
    CHECK(cuMemAlloc_v2((CUdeviceptr *)&addresses[2], BYTES));
    for (int type = 0; type < 3; type++) {
        int attributes[32];
        CHECK(cudaPointerGetAttributes(attributes, (char *)addresses[type] + 1));
        EXPECT(type, attributes[0]);
        EXPECT(type == 0 ? -2 : type - 1, attributes[1]);
    }
}

static void lacking(void) {
    EXPECT(NOT_SUPPORTED, cudaStreamBeginCapture(NULL, 0));
    EXPECT(NOT_SUPPORTED, cudaGetLastError());
    EXPECT(NCCL_INVALID_USAGE, ncclCommWindowDeregister(NULL, NULL));
}

// Only the broadcast orders the copy on the second device after the fill on the first.
static void broadcast(void) {
    void *communicators[2];
    CUdeviceptr blocks[2];
    CUstream streams[2];
    CHECK(ncclCommInitAll(communicators, 2, NULL));
    for (int rank = 0; rank < 2; rank++) {
        CHECK(cudaSetDevice(rank));
        CHECK(cuMemAlloc_v2(&blocks[rank], BYTES));
        CHECK(cuStreamCreate(&streams[rank], NON_BLOCKING));
    }
    CHECK(cuMemsetD8Async(blocks[0], 1, BYTES, streams[0]));
    CHECK(ncclGroupStart());
    for (int rank = 0; rank < 2 && !faulty; rank++) {
        CHECK(ncclBcast(blocks[rank], BYTES, 0, 0, communicators[rank], streams[rank]));
    }
    CHECK(ncclGroupEnd());
    CHECK(cuMemcpyDtoDAsync_v2(blocks[1], blocks[0], BYTES, streams[1])); // culprit
}

static void stream_pool(void) {
    CUstream stream;
    for (int left = faulty ? 1000 : 128; left > 0; left--) {
        CHECK(cuStreamCreate(&stream, NON_BLOCKING)); // culprit
    }
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(kernels), SCENARIO(pointers), SCENARIO(lacking), SCENARIO(broadcast),
        SCENARIO(stream_pool), {0},
    };
    start(count, arguments, scenarios)();
    finish();
    return 0;
}
