// Stands in for cuRAND: the calls that cudarc's safe module and candle make. Nothing is generated.

#include "handle.h"

enum {
    SUCCESS = 0,
    NOT_INITIALIZED = 101,
    ALLOCATION_FAILED = 102,
    LENGTH_NOT_MULTIPLE = 105,
    LAUNCH_FAILURE = 201,
    INITIALIZATION_FAILED = 203,
};

// The kinds of generator below this one are pseudo-random.
enum { KIND_QUASI_RANDOM = 200 };

int curandCreateGenerator(struct handle **generator, int kind) {
    int result = handle_create(generator, kind);
    if (result == DRIVER_OUT_OF_MEMORY) return ALLOCATION_FAILED;
    return result ? INITIALIZATION_FAILED : SUCCESS;
}

int curandDestroyGenerator(struct handle *generator) {
    if (!generator) return NOT_INITIALIZED;
    return handle_destroy(generator) ? LAUNCH_FAILURE : SUCCESS;
}

int curandSetStream(struct handle *generator, void *stream) {
    if (!generator) return NOT_INITIALIZED;
    generator->stream = stream;
    return SUCCESS;
}

// These change only the numbers, and cannot be read back.
#define IGNORES_SETTING(name)                                      \
    int name(struct handle *generator, unsigned long long value) { \
        return generator ? SUCCESS : NOT_INITIALIZED;              \
    }
IGNORES_SETTING(curandSetPseudoRandomGeneratorSeed)
IGNORES_SETTING(curandSetGeneratorOffset)

// A pseudo-random generator makes normal numbers in pairs, and refuses an odd count.
enum { SINGLY = 1, IN_PAIRS = 2 };

#define GENERATE(name, multiple, ...)                                                            \
    int name(struct handle *generator, void *output, size_t count, ##__VA_ARGS__) {              \
        if (!generator) return NOT_INITIALIZED;                                                  \
        if (generator->mode < KIND_QUASI_RANDOM && count % multiple) return LENGTH_NOT_MULTIPLE; \
        return SKIP(generator, generator->stream, output) ? LAUNCH_FAILURE : SUCCESS;            \
    }
GENERATE(curandGenerate, SINGLY)
GENERATE(curandGenerateLongLong, SINGLY)
GENERATE(curandGenerateUniform, SINGLY)
GENERATE(curandGenerateUniformDouble, SINGLY)
GENERATE(curandGeneratePoisson, SINGLY, double lambda)
GENERATE(curandGenerateNormal, IN_PAIRS, float mean, float deviation)
GENERATE(curandGenerateNormalDouble, IN_PAIRS, double mean, double deviation)
GENERATE(curandGenerateLogNormal, IN_PAIRS, float mean, float deviation)
GENERATE(curandGenerateLogNormalDouble, IN_PAIRS, double mean, double deviation)
