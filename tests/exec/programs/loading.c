// Loads a model, which looks like a leak while it lasts, and then takes steps.

#include "scenario.h"

enum { BYTES = 4096, TENSORS = 500 };

static CUdeviceptr tensors[TENSORS];

static void load(void) {
    for (int index = 0; index < TENSORS; index++) {
        CHECK(cuMemAlloc_v2(&tensors[index], BYTES));
        CHECK(cuMemsetD8Async(tensors[index], 1, BYTES, NULL));
        if (has("load-synchronises")) CHECK(cuStreamSynchronize(NULL));
    }
}

static void step_in_place(void) {
    CHECK(cuMemcpyDtoDAsync_v2(tensors[0], tensors[1], BYTES, NULL));
}

static void step_with_output(void) {
    CUdeviceptr output;
    CHECK(cuMemAllocAsync(&output, BYTES, NULL)); // culprit
    CHECK(cuMemcpyDtoDAsync_v2(output, tensors[1], BYTES, NULL));
    if (!faulty) CHECK(cuMemFreeAsync(output, NULL));
}

// Takes more and more while it lasts, as a cache of keys and values does.
static void serve_request(void) {
    CUdeviceptr tokens[100];
    for (int token = 0; token < 100; token++) {
        CHECK(cuMemAlloc_v2(&tokens[token], BYTES)); // culprit
        CHECK(cuCtxSynchronize());
    }
    for (int token = 0; token < 100 && !faulty; token++) CHECK(cuMemFree_v2(tokens[token]));
}

static void save(void) {
    static char saved[BYTES];
    for (int index = 0; index < 20; index++) CHECK(cuMemcpyDtoH_v2(saved, tensors[index], BYTES));
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(step_in_place), SCENARIO(step_with_output), SCENARIO(serve_request), {0},
    };
    scenario step = start(count, arguments, scenarios);
    load();
    for (int left = number("steps=", 1000); left > 0; left--) {
        step();
        if (has("step-synchronises")) CHECK(cuStreamSynchronize(NULL));
    }
    if (has("waits-at-end")) CHECK(cuCtxSynchronize());
    if (has("saves")) save();
    finish();
    return 0;
}
