// Each program is run as `PROGRAM SCENARIO [fault] [OPTION...]`. A scenario is a function, and
// without `fault` it is its own clean twin. The tests find the lines that a report must name by
// the comments `culprit` and `earlier`.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum { BROKEN_STATUS = 99, SECONDS_MAX = 120 };

#define EXPECT(expected, call) expect(expected, call, #call)
#define CHECK(call) expect(SUCCESS, call, #call)
#define SCENARIO(function) {#function, function}

typedef void (*scenario)(void);

// A list of these ends with zeroes.
struct named_scenario {
    const char *name;
    scenario run;
};

static char **options;
static bool faulty;
static CUdevice device;

static inline void expect(int expected, int actual, const char *call) {
    if (actual == expected) return;
    fprintf(stderr, "%s gave %d, not %d\n", call, actual, expected);
    exit(BROKEN_STATUS);
}

static inline bool has(const char *word) {
    for (char **option = options; *option; option++) {
        if (strcmp(*option, word) == 0) return true;
    }
    return false;
}

// The value of an option such as `passes=8`.
static inline int number(const char *prefix, int otherwise) {
    for (char **option = options; *option; option++) {
        if (strncmp(*option, prefix, strlen(prefix)) == 0) return atoi(*option + strlen(prefix));
    }
    return otherwise;
}

// Makes the first device's primary context current, and gives the scenario that was asked for.
static inline scenario start(int count, char **arguments, const struct named_scenario *scenarios) {
    // A hang must fail its test.
    alarm(SECONDS_MAX);
    EXPECT(true, count >= 2);
    options = arguments + 2;
    faulty = has("fault");
    while (scenarios->name && strcmp(scenarios->name, arguments[1]) != 0) scenarios++;
    EXPECT(true, scenarios->name != NULL);

    CUcontext context;
    find_entry_points();
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    return scenarios->run;
}

// A finding hides the exit status, so this is what shows that each call gave what was expected.
static inline void finish(void) {
    puts("done");
    fflush(stdout);
}
