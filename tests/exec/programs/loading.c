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

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(step_in_place), SCENARIO(step_with_output), {0},
    };
    scenario step = start(count, arguments, scenarios);
    load();
    for (int left = number("steps=", 1000); left > 0; left--) {
        step();
        if (has("step-synchronises")) CHECK(cuStreamSynchronize(NULL));
    }
    finish();
    return 0;
}
