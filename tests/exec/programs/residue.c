// Memory that is still held when its owner ends.

#include "scenario.h"

enum { BYTES = 4096 };

static void at_exit(void) {
    CUdeviceptr freed, block;
    CHECK(cuMemAlloc_v2(&freed, BYTES));
    CHECK(cuMemAlloc_v2(&block, BYTES)); // culprit
    CHECK(cuMemFree_v2(freed));
    if (!faulty) CHECK(cuMemFree_v2(block));
}

static void pinned_at_exit(void) {
    void *block;
    CHECK(cuMemHostAlloc(&block, BYTES, 0)); // culprit
    if (!faulty) CHECK(cuMemFreeHost(block));
}

static void at_context_destroy(void) {
    CUcontext context;
    CUdeviceptr block;
    CHECK(cuCtxCreate_v2(&context, 0, device));
    CHECK(cuMemAlloc_v2(&block, BYTES)); // culprit
    if (!faulty) CHECK(cuMemFree_v2(block));
    CHECK(cuCtxDestroy_v2(context));
}

static void at_last_release(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES)); // culprit
    if (!faulty) CHECK(cuMemFree_v2(block));
    CHECK(cuDevicePrimaryCtxRelease_v2(device));
}

// More calls than a fingerprint takes.
static void deep_down(void) {
    static int depth;
    depth++ < 100 ? deep_down() : at_exit();
}

static void beside_another(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, 2 * BYTES));
    if (has("second")) at_exit();
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(at_exit), SCENARIO(pinned_at_exit), SCENARIO(at_context_destroy),
        SCENARIO(at_last_release), SCENARIO(deep_down), SCENARIO(beside_another), {0},
    };
    start(count, arguments, scenarios)();
    finish();
    return 0;
}
