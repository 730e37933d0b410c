// Stands in for cuBLAS: the calls that cudarc's safe module, candle and PyTorch make.
// Nothing is computed.

#include "blas_status.h"
#include "handle.h"

enum { POINTER_MODE_HOST, POINTER_MODE_DEVICE };

int cublasCreate_v2(struct handle **handle) {
    return creation_status(handle_create(handle, POINTER_MODE_HOST));
}

int cublasDestroy_v2(struct handle *handle) {
    return handle ? execution_status(handle_destroy(handle)) : NOT_INITIALIZED;
}

int cublasSetStream_v2(struct handle *handle, void *stream) {
    if (!handle) return NOT_INITIALIZED;
    handle->stream = stream;
    return SUCCESS;
}

int cublasGetStream_v2(struct handle *handle, void **stream) {
    if (!handle) return NOT_INITIALIZED;
    if (!stream) return INVALID_VALUE;
    *stream = handle->stream;
    return SUCCESS;
}

int cublasSetPointerMode_v2(struct handle *handle, int mode) {
    if (!handle) return NOT_INITIALIZED;
    if (mode != POINTER_MODE_HOST && mode != POINTER_MODE_DEVICE) return INVALID_VALUE;
    handle->mode = mode;
    return SUCCESS;
}

int cublasGetPointerMode_v2(struct handle *handle, int *mode) {
    if (!handle) return NOT_INITIALIZED;
    if (!mode) return INVALID_VALUE;
    *mode = handle->mode;
    return SUCCESS;
}

int cublasSetMathMode(struct handle *handle, int mode) {
    if (!handle) return NOT_INITIALIZED;
    handle->math_mode = mode;
    return SUCCESS;
}

int cublasGetMathMode(struct handle *handle, int *mode) {
    if (!handle) return NOT_INITIALIZED;
    if (!mode) return INVALID_VALUE;
    *mode = handle->math_mode;
    return SUCCESS;
}

// These bear only on the arithmetic.
int cublasSetWorkspace_v2(struct handle *handle) { return handle ? SUCCESS : NOT_INITIALIZED; }
int cublasSetSmCountTarget(struct handle *handle) { return handle ? SUCCESS : NOT_INITIALIZED; }

static const void *if_on_device(const struct handle *handle, const void *scalar) {
    return handle->mode == POINTER_MODE_DEVICE ? scalar : NULL;
}

// Defines `c = alpha * a * b + beta * c`, given its parameters after the handle.
#define PRODUCT(name, ...)                                                                         \
    int name(struct handle *handle, __VA_ARGS__) {                                                 \
        if (!handle) return NOT_INITIALIZED;                                                       \
        return execution_status(SKIP(handle, handle->stream, a, b, c, if_on_device(handle, alpha), \
                                     if_on_device(handle, beta)));                                 \
    }

#define GEMV(name)                                                                            \
    PRODUCT(name, int transpose, int m, int n, const void *alpha, const void *a, int a_pitch, \
            const void *b, int b_step, const void *beta, void *c, int c_step)
GEMV(cublasSgemv_v2)
GEMV(cublasDgemv_v2)
GEMV(cublasCgemv_v2)
GEMV(cublasZgemv_v2)

// The kinds of GEMM differ in what follows each matrix, which `MATRIX` spells out.
#define GEMM(name, MATRIX, ...)                                                             \
    PRODUCT(name, int transpose_a, int transpose_b, int m, int n, int k, const void *alpha, \
            MATRIX(a), MATRIX(b), const void *beta, MATRIX(c), ##__VA_ARGS__)
#define PLAIN(x) const void *x, int x##_pitch
#define TYPED(x) const void *x, int x##_type, int x##_pitch
#define STRIDED(x) PLAIN(x), long long x##_stride
#define TYPED_STRIDED(x) TYPED(x), long long x##_stride
GEMM(cublasSgemm_v2, PLAIN)
GEMM(cublasDgemm_v2, PLAIN)
GEMM(cublasCgemm_v2, PLAIN)
GEMM(cublasZgemm_v2, PLAIN)
GEMM(cublasSgemmEx, TYPED)
GEMM(cublasGemmEx, TYPED, int compute_type, int algorithm)
GEMM(cublasSgemmStridedBatched, STRIDED, int batches)
GEMM(cublasDgemmStridedBatched, STRIDED, int batches)
GEMM(cublasCgemmStridedBatched, STRIDED, int batches)
GEMM(cublasZgemmStridedBatched, STRIDED, int batches)
GEMM(cublasGemmStridedBatchedEx, TYPED_STRIDED, int batches, int compute_type, int algorithm)

// Only the tables of matrices are checked: their entries may be on the device, and not yet written.
#define TABLE(x) const void *x, int x##_type, const int *x##_pitches
PRODUCT(cublasGemmGroupedBatchedEx, const int *transpose_a, const int *transpose_b, const int *m,
        const int *n, const int *k, const void *alpha, TABLE(a), TABLE(b), const void *beta,
        TABLE(c), int groups, const int *group_sizes, int compute_type)

// A sum that goes to the host makes the call wait for its stream.
static int add_up(struct handle *handle, const char *name, const void *x, const void *y, void *sum,
                  size_t bytes) {
    if (!handle) return NOT_INITIALIZED;
    if (!sum) return INVALID_VALUE;
    const void *pointers[] = {x, y, if_on_device(handle, sum)};
    int result = handle_skip(handle, name, handle->stream, pointers, LENGTH(pointers));
    if (!result && handle->mode == POINTER_MODE_HOST) {
        result = IN_CONTEXT_OF(handle, cuStreamSynchronize(handle->stream));
        memset(sum, 0, bytes);
    }
    return execution_status(result);
}

#define ASUM(name, bytes)                                         \
    int name(struct handle *handle, int n, PLAIN(x), void *sum) { \
        return add_up(handle, __func__, x, NULL, sum, bytes);     \
    }
ASUM(cublasSasum_v2, 4)
ASUM(cublasDasum_v2, 8)

#define DOT(name, bytes)                                                    \
    int name(struct handle *handle, int n, PLAIN(x), PLAIN(y), void *sum) { \
        return add_up(handle, __func__, x, y, sum, bytes);                  \
    }
DOT(cublasSdot_v2, 4)
DOT(cublasDdot_v2, 8)
DOT(cublasCdotc_v2, 8)
DOT(cublasCdotu_v2, 8)
DOT(cublasZdotc_v2, 16)
DOT(cublasZdotu_v2, 16)

int cublasDotEx(struct handle *handle, int n, TYPED(x), TYPED(y), void *sum, int sum_type) {
    enum { F32, F64, F16, COMPLEX_F32 = 4, COMPLEX_F64, BF16 = 14 };
    static const size_t BYTES[] = {[F32] = 4,         [F64] = 8,          [F16] = 2,
                                   [COMPLEX_F32] = 8, [COMPLEX_F64] = 16, [BF16] = 2};
    if ((size_t)sum_type >= LENGTH(BYTES) || !BYTES[sum_type]) return INVALID_VALUE;
    return add_up(handle, __func__, x, y, sum, BYTES[sum_type]);
}
