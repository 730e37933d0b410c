// Loops on virtual memory management and on pools.

#include "scenario.h"

enum { BYTES = 2 << 20, PASSES = 200, PINNED = 1, ON_DEVICE = 1, READ_AND_WRITE = 3 };
enum { RELEASE_THRESHOLD = 4, RESERVED_NOW = 5, USED_NOW = 7 };

static const struct properties on_first_device = {.type = PINNED, .location = {ON_DEVICE, 0}};
static const struct access full_access = {{ON_DEVICE, 0}, READ_AND_WRITE};
static CUdeviceptr place;

static void use(void) {
    CHECK(cuMemSetAccess(place, BYTES, &full_access, 1));
    CHECK(cuMemsetD8Async(place, 1, 8, NULL));
    CHECK(cuCtxSynchronize());
}

static void still_mapped(void) {
    CUhandle handle;
    CHECK(cuMemCreate(&handle, BYTES, &on_first_device, 0)); // culprit
    CHECK(cuMemMap(place, BYTES, 0, handle, 0));
    CHECK(cuMemRelease(handle));
    use();
    if (!faulty) CHECK(cuMemUnmap(place, BYTES));
}

static void never_released(void) {
    CUhandle handle;
    CHECK(cuMemCreate(&handle, BYTES, &on_first_device, 0)); // culprit
    CHECK(cuMemMap(place, BYTES, 0, handle, 0));
    use();
    CHECK(cuMemUnmap(place, BYTES));
    if (!faulty) CHECK(cuMemRelease(handle));
}

static void from_a_pool(void) {
    static CUpool pool;
    unsigned long long threshold = -1, reserved, used;
    if (!pool) CHECK(cuMemPoolCreate(&pool, &on_first_device));
    CHECK(cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &threshold));
    CUdeviceptr block;
    CHECK(cuMemAllocFromPoolAsync(&block, BYTES, pool, NULL)); // culprit
    CHECK(cuMemsetD8Async(block, 1, 8, NULL));
    if (!faulty) CHECK(cuMemFreeAsync(block, NULL));
    CHECK(cuCtxSynchronize());
    CHECK(cuMemPoolGetAttribute(pool, RESERVED_NOW, &reserved));
    CHECK(cuMemPoolGetAttribute(pool, USED_NOW, &used));
    EXPECT(true, reserved >= BYTES && (used > 0) == faulty);
}

static void pool_for_each_pass(void) {
    CUpool pool;
    CUdeviceptr block;
    unsigned long long threshold = -1;
    CHECK(cuMemPoolCreate(&pool, &on_first_device)); // culprit
    CHECK(cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &threshold));
    CHECK(cuMemAllocFromPoolAsync(&block, BYTES, pool, NULL));
    CHECK(cuMemFreeAsync(block, NULL));
    CHECK(cuCtxSynchronize());
    if (!faulty) CHECK(cuMemPoolDestroy(pool));
}

static void reservation_for_each_pass(void) {
    CUdeviceptr start;
    CHECK(cuMemAddressReserve(&start, BYTES, 0, 0, 0)); // culprit
    CHECK(cuCtxSynchronize());
    if (!faulty) CHECK(cuMemAddressFree(start, BYTES));
}

static void released_twice(void) {
    CUhandle handle;
    CHECK(cuMemCreate(&handle, BYTES, &on_first_device, 0)); // made
    CHECK(cuMemMap(place, BYTES, 0, handle, 0));
    CHECK(cuMemRelease(handle)); // first
    use();
    CHECK(cuMemUnmap(place, BYTES));
    if (faulty) EXPECT(true, cuMemRelease(handle) != 0); // culprit
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {
        SCENARIO(still_mapped), SCENARIO(never_released), SCENARIO(from_a_pool),
        SCENARIO(pool_for_each_pass), SCENARIO(reservation_for_each_pass), SCENARIO(released_twice), {0},
    };
    scenario pass = start(count, arguments, scenarios);
    CHECK(cuMemAddressReserve(&place, (size_t)PASSES * BYTES, 0, 0, 0));
    for (int index = 0; index < PASSES; index++, place += BYTES) pass();
    finish();
    return 0;
}
