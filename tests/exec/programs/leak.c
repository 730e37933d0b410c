// A loop whose passes each keep one thing, with several ways to run and to end.

#include <signal.h>

#include "scenario.h"

enum { BYTES = 4096, WEIGHTS_BYTES = 16 << 20, PASSES_MAX = 200 };

static CUdeviceptr kept[PASSES_MAX];
static int kept_count;

static void device_memory(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES)); // culprit
    if (faulty) kept[kept_count++] = block;
    else CHECK(cuMemFree_v2(block));
}

static void beside_a_temporary(void) {
    CUdeviceptr temporary, block;
    CHECK(cuMemAlloc_v2(&temporary, 64 * BYTES));
    CHECK(cuMemAlloc_v2(&block, BYTES)); // culprit
    CHECK(cuMemFree_v2(temporary));
    if (!faulty) CHECK(cuMemFree_v2(block));
}

static void stream_ordered_memory(void) {
    CUdeviceptr block;
    CHECK(cuMemAllocAsync(&block, BYTES, NULL)); // culprit
    if (!faulty) CHECK(cuMemFreeAsync(block, NULL));
}

static void pinned_memory(void) {
    void *block;
    CHECK(cuMemHostAlloc(&block, BYTES, 0)); // culprit
    if (!faulty) CHECK(cuMemFreeHost(block));
}

static void streams(void) {
    CUstream stream;
    CHECK(cuStreamCreate(&stream, NON_BLOCKING)); // culprit
    if (!faulty) CHECK(cuStreamDestroy_v2(stream));
}

static void events(void) {
    CUevent event;
    CHECK(cuEventCreate(&event, 0)); // culprit
    if (!faulty) CHECK(cuEventDestroy_v2(event));
}

static void beside_another(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, 2 * BYTES));
    if (has("second")) device_memory();
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(device_memory), SCENARIO(beside_a_temporary), SCENARIO(stream_ordered_memory),
        SCENARIO(pinned_memory), SCENARIO(streams), SCENARIO(events), SCENARIO(beside_another), {0},
    };
    scenario pass = start(count, arguments, scenarios);
    int passes = number("passes=", PASSES_MAX);
    EXPECT(true, passes <= PASSES_MAX);

    // Larger than all that leaks, and not to blame.
    CUdeviceptr weights;
    CHECK(cuMemAlloc_v2(&weights, WEIGHTS_BYTES));
    for (int index = 0; index < passes; index++) {
        pass();
        CHECK(cuMemsetD8Async(weights, 1, BYTES, NULL));
        if (!has("unsynchronised")) CHECK(cuCtxSynchronize());
        // These follow no new work, so they are not passes.
        if (has("oversynchronised")) CHECK(cuStreamSynchronize(NULL));
    }

    if (has("tidy")) {
        while (kept_count > 0) CHECK(cuMemFree_v2(kept[--kept_count]));
        CHECK(cuMemFree_v2(weights));
        CHECK(cuCtxSynchronize());
        CHECK(cuDevicePrimaryCtxRelease_v2(device));
    }
    finish();
    if (has("killed")) raise(SIGKILL);
    if (has("waiting")) getchar();
    return 0;
}
