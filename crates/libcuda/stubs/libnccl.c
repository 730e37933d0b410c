// Stands in for NCCL among the devices of one process, which is how PyTorch broadcasts and reduces
// for `DataParallel`. A collective is a skipped kernel on each stream, so no data moves.

#include "handle.h"

// NCCL has no "not supported". This is its "invalid usage".
enum { SUCCESS = 0, CUDA_ERROR = 1, INVALID_ARGUMENT = 4, NOT_SUPPORTED = 5 };
enum { VERSION = 23203, EVENT_WITHOUT_TIMING = 2 };

EXPLAINS(ncclGetErrorString)
EXPLAINS(ncclGetLastError)

static int status(int driver_result) { return driver_result ? CUDA_ERROR : SUCCESS; }

int ncclGetVersion(int *version) {
    if (!version) return INVALID_ARGUMENT;
    *version = VERSION;
    return SUCCESS;
}

int ncclCommInitAll(struct handle **communicators, int count, const int *devices) {
    if (!communicators || count < 1) return INVALID_ARGUMENT;
    void *previous = NULL;
    int made = 0, result = cuInit(0);
    if (!result) result = cuCtxGetCurrent(&previous);
    while (!result && made < count) {
        result = use_device(devices ? devices[made] : made);
        if (!result) result = handle_create(&communicators[made], 0);
        if (!result) made++;
    }
    while (result && made > 0)
        handle_destroy(communicators[--made]);
    cuCtxSetCurrent(previous);
    return status(result);
}

int ncclCommDestroy(struct handle *communicator) {
    return communicator ? status(handle_destroy(communicator)) : SUCCESS;
}

int ncclCommAbort(struct handle *communicator) { return ncclCommDestroy(communicator); }

// Every error is given by the call that meets it.
int ncclCommGetAsyncError(struct handle *communicator, int *error) {
    if (!communicator || !error) return INVALID_ARGUMENT;
    *error = SUCCESS;
    return SUCCESS;
}

// The streams that this thread's open group has given work, each once.
static _Thread_local struct member {
    void *context, *stream;
} members[DEVICES_MAX];
static _Thread_local size_t member_count, depth;

static int make_others_wait_for(const struct member *awaited) {
    void *event = NULL;
    int result = cuEventCreate(&event, EVENT_WITHOUT_TIMING);
    if (!result) result = cuEventRecord(event, awaited->stream);
    for (const struct member *other = members; !result && other < members + member_count; other++) {
        if (other == awaited) continue;
        result = cuCtxSetCurrent(other->context);
        if (!result) result = cuStreamWaitEvent(other->stream, event, 0);
    }
    if (event) cuEventDestroy_v2(event);
    return result;
}

int ncclGroupStart(void) {
    depth++;
    return SUCCESS;
}

// The members of a collective wait for each other. Without that, copies before and after one could
// seem to race.
int ncclGroupEnd(void) {
    if (!depth) return NOT_SUPPORTED;
    if (--depth) return SUCCESS;
    int result = 0;
    for (size_t i = 0; !result && i < member_count; i++) {
        result = IN_CONTEXT_OF(&members[i], make_others_wait_for(&members[i]));
    }
    member_count = 0;
    return status(result);
}

static int take_part(const char *name, struct handle *communicator, void *stream, const void *from,
                     const void *to) {
    if (!communicator) return INVALID_ARGUMENT;
    struct member *member = members, *end = members + member_count;
    while (member < end && (member->context != communicator->context || member->stream != stream))
        member++;
    if (depth && member == end) {
        if (member_count == LENGTH(members)) return NOT_SUPPORTED;
        members[member_count++] = (struct member){communicator->context, stream};
    }
    const void *pointers[] = {from, to};
    return status(handle_skip(communicator, name, stream, pointers, LENGTH(pointers)));
}

int ncclBcast(void *data, size_t count, int type, int root, struct handle *communicator,
              void *stream) {
    return take_part(__func__, communicator, stream, data, NULL);
}

// Defines a collective, given its parameters between the count and the communicator.
#define COLLECTIVE(name, ...)                                                                    \
    int name(const void *from, void *to, size_t count, __VA_ARGS__, struct handle *communicator, \
             void *stream) {                                                                     \
        return take_part(__func__, communicator, stream, from, to);                              \
    }
COLLECTIVE(ncclBroadcast, int type, int root)
COLLECTIVE(ncclReduce, int type, int operation, int root)
COLLECTIVE(ncclAllReduce, int type, int operation)
COLLECTIVE(ncclReduceScatter, int type, int operation)
COLLECTIVE(ncclAllGather, int type)
