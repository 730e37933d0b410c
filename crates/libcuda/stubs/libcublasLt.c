// Stands in for cuBLASLt: the calls that cudarc's safe module and PyTorch make.
// Nothing is computed.

#include "blas_status.h"
#include "handle.h"

enum { ATTRIBUTE_BIAS_POINTER = 8 };

// An operation, a layout or a preference. Only an operation's bias bears on memory.
struct description {
    const void *bias;
};

struct heuristic_result {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int status;
    float waves;
    int reserved[4];
};

size_t cublasLtGetVersion(void) { return MAJOR == 12 ? 120804 : 130403; }

int cublasLtCreate(struct handle **handle) { return creation_status(handle_create(handle, 0)); }

int cublasLtDestroy(struct handle *handle) {
    return handle ? execution_status(handle_destroy(handle)) : NOT_INITIALIZED;
}

// Defines a kind of description's Create and Destroy, given Create's further parameters.
#define DESCRIPTION(kind, ...)                                      \
    int kind##Create(struct description **created, ##__VA_ARGS__) { \
        if (!created) return INVALID_VALUE;                         \
        *created = calloc(1, sizeof **created);                     \
        return *created ? SUCCESS : ALLOC_FAILED;                   \
    }                                                               \
    int kind##Destroy(struct description *description) {            \
        free(description);                                          \
        return SUCCESS;                                             \
    }
DESCRIPTION(cublasLtMatmulDesc, int compute_type, int scale_type)
DESCRIPTION(cublasLtMatrixLayout, int type, uint64_t rows, uint64_t columns, int64_t pitch)
DESCRIPTION(cublasLtMatmulPreference)

#define IGNORES_ATTRIBUTE(name)                                                                 \
    int name(struct description *description, int attribute, const void *value, size_t bytes) { \
        return description && value ? SUCCESS : INVALID_VALUE;                                  \
    }
IGNORES_ATTRIBUTE(cublasLtMatrixLayoutSetAttribute)
IGNORES_ATTRIBUTE(cublasLtMatmulPreferenceSetAttribute)

int cublasLtMatmulDescSetAttribute(struct description *operation, int attribute, const void *value,
                                   size_t bytes) {
    if (!operation || !value) return INVALID_VALUE;
    if (attribute != ATTRIBUTE_BIAS_POINTER) return SUCCESS;
    if (bytes != sizeof operation->bias) return INVALID_VALUE;
    memcpy(&operation->bias, value, bytes);
    return SUCCESS;
}

// Callers give up unless they are offered an algorithm.
int cublasLtMatmulAlgoGetHeuristic(struct handle *handle, void *operation, void *a_layout,
                                   void *b_layout, void *c_layout, void *d_layout, void *preference,
                                   int wanted, struct heuristic_result *results, int *count) {
    if (!handle) return NOT_INITIALIZED;
    if (wanted < 1 || !results || !count) return INVALID_VALUE;
    results[0] = (struct heuristic_result){.status = SUCCESS, .waves = 1};
    *count = 1;
    return SUCCESS;
}

int cublasLtMatmul(struct handle *handle, struct description *operation, const void *alpha,
                   const void *a, void *a_layout, const void *b, void *b_layout, const void *beta,
                   const void *c, void *c_layout, void *d, void *d_layout, const void *algorithm,
                   void *workspace, size_t workspace_bytes, void *stream) {
    if (!handle) return NOT_INITIALIZED;
    if (!operation) return INVALID_VALUE;
    if (!workspace_bytes) workspace = NULL;
    return execution_status(SKIP(handle, stream, a, b, c, d, operation->bias, workspace));
}
