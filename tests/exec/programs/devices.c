// How many devices there are and how much they hold. Each scenario prints one line of numbers.

#include <sys/resource.h>

#include "scenario.h"

// Prints the size of each device in MiB.
static void sizes(void) {
    int count;
    CHECK(cuDeviceGetCount(&count));
    for (int ordinal = 0; ordinal < count; ordinal++) {
        CUdevice each;
        size_t bytes;
        CHECK(cuDeviceGet(&each, ordinal));
        CHECK(cuDeviceTotalMem_v2(&bytes, each));
        printf("%zu ", bytes >> 20);
    }
    puts("");
}

// Prints how much fitted and the peak resident memory, both in MiB.
static void fill(void) {
    size_t bytes = (size_t)number("block-mib=", 1) << 20, filled = 0;
    bool zeroes = has("zeroed");
    CUdeviceptr block, last = 0;
    CUresult result;
    while ((result = cuMemAlloc_v2(&block, bytes)) == SUCCESS) {
        if (zeroes) CHECK(cuMemsetD8Async(block, 0, bytes, NULL));
        last = block;
        filled += bytes;
    }
    EXPECT(OUT_OF_MEMORY, result);

    // A full device must recover.
    CHECK(cuCtxSynchronize());
    CHECK(cuMemFree_v2(last));
    CHECK(cuMemAlloc_v2(&block, bytes));

    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage));
    printf("%zu %ld\n", filled >> 20, usage.ru_maxrss >> 10);
}

int main(int count, char **arguments) {
    const struct named_scenario scenarios[] = {SCENARIO(sizes), SCENARIO(fill), {0}};
    start(count, arguments, scenarios)();
    finish();
    return 0;
}
