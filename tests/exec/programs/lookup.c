// For each `NAME VERSION FLAGS SYMBOL`, prints the result and the status of cuGetProcAddress, and
// whether it gave that symbol.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int cuGetProcAddress_v2(const char *, void **, int, unsigned long long, int *);

int main(int count, char **arguments) {
    for (char **query = arguments + 1; query + 3 < arguments + count; query += 4) {
        void *found = NULL;
        int status = -1;
        int result = cuGetProcAddress_v2(query[0], &found, atoi(query[1]), atoi(query[2]), &status);
        printf("%d %d %s\n", result, status, found == dlsym(RTLD_DEFAULT, query[3]) ? "same" : "other");
    }
    return 0;
}
