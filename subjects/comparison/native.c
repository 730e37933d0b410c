// Cases for `ci/compare`. The argument names one.

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void **history;

static void handle(const char *name, int number) {
    void **reply = calloc(1, 4096);
    if (!strcmp(name, "kept") || (!strcmp(name, "cache") && number < 500)) {
        *reply = history;
        history = reply;
    } else if (strcmp(name, "lost") && (strcmp(name, "lost-once") || number != 700)) {
        free(reply);
    }
}

int main(int count, char **arguments) {
    for (int number = 0; count == 2 && number < 3000; number++) {
        handle(arguments[1], number);
        usleep(1000);
    }
    return 0;
}
