// Two non-blocking streams that use one block.

#include "scenario.h"

enum { BYTES = 4096, REPEATS = 3 };

static CUstream first, second;
static CUevent event;
static CUdeviceptr shared, of_first, of_second;

// Puts the second stream after the first, unless that is the fault.
static void order(void) {
    if (has("by-host")) {
        CHECK(cuStreamSynchronize(faulty ? second : first));
        return;
    }
    CHECK(cuEventRecord(event, first));
    if (!faulty) CHECK(cuStreamWaitEvent(second, event, 0));
}

static void write_then_read(void) {
    CHECK(cuMemsetD8Async(shared, 1, BYTES, first)); // earlier
    order();
    CHECK(cuMemcpyDtoDAsync_v2(of_second, shared, BYTES, second)); // culprit
}

static void read_then_write(void) {
    CHECK(cuMemcpyDtoDAsync_v2(of_first, shared, BYTES, first)); // earlier
    order();
    CHECK(cuMemsetD8Async(shared, 1, BYTES, second)); // culprit
}

static void write_then_write(void) {
    CHECK(cuMemsetD8Async(shared, 1, BYTES, first)); // earlier
    order();
    CHECK(cuMemsetD8Async(shared, 2, BYTES, second)); // culprit
}

static void use_then_free(void) {
    CUdeviceptr block;
    CHECK(cuMemAllocAsync(&block, BYTES, second));
    CHECK(cuStreamSynchronize(second));
    CHECK(cuMemcpyDtoDAsync_v2(of_first, block, BYTES, first)); // earlier
    order();
    CHECK(cuMemFreeAsync(block, second)); // culprit
}

// The clean twin has no order either: it only reads.
static void read_then_read(void) {
    CUdeviceptr to = faulty ? shared : of_second, from = faulty ? of_second : shared;
    CHECK(cuMemcpyDtoDAsync_v2(of_first, shared, BYTES, first)); // earlier
    CHECK(cuMemcpyDtoDAsync_v2(to, from, BYTES, second)); // culprit
}

// The clean twin has no order either: its halves do not overlap.
static void two_halves(void) {
    CHECK(cuMemsetD8Async(shared, 1, BYTES / 2 + faulty, first)); // earlier
    CHECK(cuMemsetD8Async(shared + BYTES / 2, 2, BYTES / 2, second)); // culprit
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(write_then_read), SCENARIO(read_then_write), SCENARIO(write_then_write),
        SCENARIO(use_then_free), SCENARIO(read_then_read), SCENARIO(two_halves), {0},
    };
    scenario race = start(count, arguments, scenarios);
    CHECK(cuStreamCreate(&first, NON_BLOCKING));
    CHECK(cuStreamCreate(&second, NON_BLOCKING));
    CHECK(cuEventCreate(&event, 0));
    CHECK(cuMemAlloc_v2(&shared, BYTES));
    CHECK(cuMemAlloc_v2(&of_first, BYTES));
    CHECK(cuMemAlloc_v2(&of_second, BYTES));
    // The repeats must make one finding.
    for (int index = 0; index < REPEATS; index++) {
        race();
        CHECK(cuCtxSynchronize());
    }
    finish();
    return 0;
}
