// A library that keeps a block of host memory at each call, as a driver may.

#include <stdlib.h>

void **kept;

void keep(void) {
    void **block = malloc(1024);
    *block = kept;
    kept = block;
}
