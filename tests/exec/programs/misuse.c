// Calls on memory that is freed or too short.

#include "scenario.h"

// Short of any alignment, so that an overrun by one byte stays within the padding.
enum { BYTES = 1000, REPEATS = 3 };

static char host[BYTES + 1];

static CUresult outcome(void) {
    return faulty ? INVALID_VALUE : SUCCESS;
}

static void double_free(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES));
    if (faulty) CHECK(cuMemFree_v2(block));
    EXPECT(outcome(), cuMemFree_v2(block)); // culprit
}

static void pinned_double_free(void) {
    void *block;
    CHECK(cuMemHostAlloc(&block, BYTES, 0));
    if (faulty) CHECK(cuMemFreeHost(block));
    EXPECT(outcome(), cuMemFreeHost(block)); // culprit
}

static void memset_after_free(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES));
    if (faulty) CHECK(cuMemFree_v2(block));
    EXPECT(outcome(), cuMemsetD8Async(block, 1, BYTES, NULL)); // culprit
    CHECK(cuCtxSynchronize());
    if (!faulty) CHECK(cuMemFree_v2(block));
}

static void download_after_free(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES));
    if (faulty) CHECK(cuMemFree_v2(block));
    EXPECT(outcome(), cuMemcpyDtoH_v2(host, block + 100, 8)); // culprit
    if (!faulty) CHECK(cuMemFree_v2(block));
}

static void memset_overrun(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES));
    EXPECT(outcome(), cuMemsetD8Async(block + 100, 1, BYTES - 100 + faulty, NULL)); // culprit
    CHECK(cuCtxSynchronize());
    CHECK(cuMemFree_v2(block));
}

static void upload_overrun(void) {
    CUdeviceptr block;
    CHECK(cuMemAlloc_v2(&block, BYTES));
    EXPECT(outcome(), cuMemcpyHtoD_v2(block, host, BYTES + faulty)); // culprit
    CHECK(cuCtxSynchronize());
    CHECK(cuMemFree_v2(block));
}

static void pinned_overrun(void) {
    CUdeviceptr block;
    void *pinned;
    CHECK(cuMemAlloc_v2(&block, 2 * BYTES));
    CHECK(cuMemHostAlloc(&pinned, BYTES, 0));
    EXPECT(outcome(), cuMemcpyDtoH_v2(pinned, block, BYTES + faulty)); // culprit
    CHECK(cuMemFreeHost(pinned));
    CHECK(cuMemFree_v2(block));
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(double_free), SCENARIO(pinned_double_free), SCENARIO(memset_after_free),
        SCENARIO(download_after_free), SCENARIO(memset_overrun), SCENARIO(upload_overrun),
        SCENARIO(pinned_overrun), {0},
    };
    scenario misuse = start(count, arguments, scenarios);
    // The repeats must make one finding.
    for (int index = 0; index < REPEATS; index++) misuse();
    finish();
    return 0;
}
