// A loop that takes about a millisecond a round. The first argument names what a round does, and the
// others are options. With `fault`, the round keeps something.

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 1000, BYTES = 20000, PAGE = 4096, STRIDE = 32 * PAGE };

static char **words;
static bool faulty;
static int round_number;

static bool has(const char *word) {
    for (char **given = words; *given; given++)
        if (strcmp(*given, word) == 0) return true;
    return false;
}

struct session {
    struct session *next;
    char text[BYTES];
};

static struct session *sessions, *model;
static char *inherited;

static void free_all(struct session **list) {
    for (struct session *next; *list; *list = next) next = (*list)->next, free(*list);
}

static void held(void) {
    struct session *session = calloc(1, sizeof *session); // culprit
    session->next = sessions, sessions = session;
    if (!faulty) free_all(&sessions);
}

static void lost(void) {
    char *text = malloc(BYTES); // culprit
    memset(text, 1, BYTES);
    if (!faulty) free(text);
}

static void small(void) {
    char *text = malloc(400); // culprit
    if (!faulty) free(text);
}

// As in a model's forward pass, the block that is kept has the size of many that are not.
static void activations(void) {
    for (int layer = 0; layer < 60; layer++) {
        char *volatile output = malloc(BYTES); // culprit
        if (!faulty || layer || round_number % 8) free(output);
    }
}

static void two_leaks(void) {
    held(), held(), lost();
}

static void descriptors(void) {
    int file = round_number % 4 ? -1 : open("/dev/null", O_RDONLY); // culprit
    if (!faulty) close(file);
}

static void *waits(void *forever) {
    while (forever) pause();
    return NULL;
}

static void threads(void) {
    pthread_t thread;
    if (round_number % 16) return;
    pthread_create(&thread, NULL, waits, faulty ? &faulty : NULL); // culprit
    if (!faulty) pthread_join(thread, NULL);
}

static void unjoined(void) {
    pthread_t thread;
    if (round_number % 8) return;
    pthread_create(&thread, NULL, waits, NULL); // culprit
    if (!faulty) pthread_detach(thread);
}

static void concatenates(void) {
    static char *rows;
    size_t bytes = faulty ? (round_number + 1) * PAGE : 200 * PAGE;
    char *longer = memset(malloc(bytes), 1, bytes); // culprit
    usleep(500);
    free(rows), rows = longer;
}

static void ring(void) {
    static char *slots[ROUNDS];
    char **slot = &slots[round_number % (faulty ? ROUNDS : ROUNDS / 2)];
    free(*slot);
    *slot = malloc(BYTES); // culprit
}

static void hooks(int count) {
    static char *latest[ROUNDS];
    for (int hook = 0; hook < count; hook++) {
        free(latest[hook]);
        latest[hook] = malloc(2 * STRIDE); // culprit
    }
}

// Each call replaces all that the other has made.
static void alternates(void) {
    int count = 1 + (faulty ? round_number / 16 : 30);
    if (round_number / 8 % 2) hooks(count), usleep(100);
    else hooks(count);
}

static void children(void) {
    if (round_number % 8) return;
    if (fork() == 0) _exit(0);
    if (!faulty) wait(NULL);
}

static void shared(void) {
    char *pages = mmap(NULL, BYTES, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0); // culprit
    memset(pages, 1, BYTES);
    if (!faulty) munmap(pages, BYTES);
}

static void own_arena(void) {
    static char *arena;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    if (!arena) arena = mmap(NULL, ROUNDS * STRIDE, PROT_WRITE, flags, -1, 0); // culprit
    memset(arena + (faulty ? round_number * STRIDE : 0), 1, STRIDE);
}

// The same pattern in a block of `malloc` only fills what was set aside.
static void replay_buffer(void) {
    static char *buffer;
    if (!buffer) buffer = malloc(ROUNDS * STRIDE);
    memset(buffer + round_number * STRIDE, 1, STRIDE);
}

// Each buffer is too large for the holes that the earlier ones have left.
static void holes(void) {
    size_t bytes = 60000 + 16 * round_number;
    char *buffer = memset(malloc(bytes), 1, bytes);
    char *pin = malloc(bytes);
    pin = realloc(pin, 300); // culprit
    free(buffer);
    if (!faulty) free(pin);
}

static void copying(void) {
    for (int page = 0; page < STRIDE && faulty; page += PAGE) inherited[round_number * STRIDE + page]++;
}

static void run(void (*round)(void)) {
    for (int index = 0; index < 2 * ROUNDS / 3 && has("loads"); index++) {
        struct session *tensor = calloc(8, sizeof *tensor);
        tensor->next = model, model = tensor;
        usleep(1000);
    }
    do
        for (round_number = 0; round_number < (has("brief") ? 50 : ROUNDS); round_number++) {
            round();
            free(malloc(PAGE));
            usleep(has("copying") ? 2500 : 1000);
        }
    while (has("endless"));
    if (has("idles")) sleep(2);
    if (has("tidy")) free_all(&sessions), usleep(100000);
}

int main(int count, char **arguments) {
#define ROUND(name) {#name, name}
    const struct {
        const char *name;
        void (*round)(void);
    } rounds[] = {
        ROUND(held), ROUND(lost), ROUND(small), ROUND(two_leaks), ROUND(descriptors),
        ROUND(threads), ROUND(children), ROUND(shared), ROUND(own_arena), ROUND(replay_buffer),
        ROUND(unjoined), ROUND(concatenates), ROUND(ring), ROUND(holes), ROUND(copying),
        ROUND(activations), ROUND(alternates),
    }, *chosen = rounds;
    words = arguments + (count > 0), faulty = has("fault");
    while (!has(chosen->name)) chosen++;
    if (has("copying")) inherited = memset(malloc(ROUNDS * STRIDE), 1, ROUNDS * STRIDE);
    puts("started"), fflush(stdout);
    if (has("workers")) {
        for (int worker = 0; worker < 2; worker++)
            if (fork() == 0) run(chosen->round), exit(0);
        while (wait(NULL) > 0) {}
    } else {
        run(chosen->round);
    }
    if (has("killed")) raise(SIGKILL);
    if (has("spawns") && system("echo child")) abort();
    puts("done");
    return has("fails") ? 7 : 0;
}
