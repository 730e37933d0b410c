// Stands in for the libraries that PyTorch must find in order to load, and that do nothing here.
// `build.rs` defines the library's name. These are the entry points that give no plain status.

#include "stub.h"

#if defined libcudnn
enum { NOT_SUPPORTED = 3000 };
EXPLAINS(cudnnGetErrorString)

// PyTorch refuses a cuDNN that is older than the one it was built with.
size_t cudnnGetVersion(void) { return 99900; }
size_t cudnnGetCudartVersion(void) { return 13020; }

void cudnnGetLastErrorString(char *message, size_t bytes) {
    if (bytes) *message = 0;
}
#elif defined libcufft
enum { NOT_SUPPORTED = 16 };
#elif defined libcufile
enum { NOT_SUPPORTED = 5007 };
#elif defined libcupti
enum { NOT_SUPPORTED = 27 };

int cuptiGetResultString(int status, const char **meaning) {
    if (meaning) *meaning = "not supported by leakgate's simulator";
    return 0;
}
#elif defined libcusolver
enum { NOT_SUPPORTED = 9 };
#elif defined libcusparse
enum { NOT_SUPPORTED = 10 };
EXPLAINS(cusparseGetErrorString)
#elif defined libcusparseLt
enum { NOT_SUPPORTED = 10 };
#elif defined libnvshmem_host
enum { NOT_SUPPORTED = 3 };

int nvshmem_selected_device_transport;

int nvshmemid_init_status(void) { return 0; }

void *nvshmem_malloc(void) {
    leakgate_lacks(__func__);
    return NULL;
}
#endif
