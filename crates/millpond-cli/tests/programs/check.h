/* What the test programs share. Each holds cases, and runs the one that its argument names. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <millpond.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: failed: %s (%zu MiB resident)\n", __FILE__, __LINE__, #condition, resident() / MIB); \
            _exit(1); \
        } \
    } while (0)

/* Waits far longer than it should take, since the machine may be busy. */
#define EVENTUALLY(condition) \
    do { \
        for (int tries = 0; tries < 600 && !(condition); tries++) usleep(50000); \
        CHECK(condition); \
    } while (0)

#define CASE(name) extern_c __attribute__((visibility("default"))) void case_##name(void)
#ifdef __cplusplus
#define extern_c extern "C"
#else
#define extern_c
#endif

/* A number from /proc/self/status, read without malloc. */
static size_t status(const char *name) {
    char text[8192] = {0};
    int file = open("/proc/self/status", O_RDONLY);
    if (read(file, text, sizeof text - 1) <= 0) abort();
    close(file);
    return strtoul(strstr(text, name) + strlen(name), NULL, 10);
}

static size_t resident(void) { return status("RssAnon:") * KIB; }
static inline size_t peak_resident(void) { return status("VmHWM:") * KIB; }
static inline size_t threads(void) { return status("Threads:"); }

static inline const struct millpond_heap *heap(void) {
    millpond_heap_fn *find = (millpond_heap_fn *)dlsym(RTLD_DEFAULT, "millpond_heap");
    CHECK(find && !find(MILLPOND_HEAP_VERSION + 1));
    return find(MILLPOND_HEAP_VERSION);
}

static inline struct millpond_stats stats(void) {
    struct millpond_stats stats;
    heap()->stats(&stats, sizeof stats);
    return stats;
}

static inline uint64_t draw(uint64_t *state) {
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return *state >> 24;
}

static inline char *filled(size_t size, int value) {
    void *block = malloc(size);
    CHECK(block);
    return (char *)memset(block, value, size);
}

static inline int holds(const char *block, size_t size, char value) {
    return size == 0 || (block[0] == value && memcmp(block, block + 1, size - 1) == 0);
}

/* Replaces blocks of 128 KiB to 16 MiB at random, which makes the heap move frames. */
static inline void churn(int steps) {
    struct { char *start; size_t size; } blocks[16] = {};
    uint64_t random = 1;
    for (int step = 0; step < steps + 16; step++) {
        size_t slot = step < steps ? draw(&random) % 16 : (size_t)(step - steps);
        CHECK(holds(blocks[slot].start, blocks[slot].size, slot + 1));
        free(blocks[slot].start);
        blocks[slot].size = (128 * KIB + draw(&random) % (128 * KIB)) << draw(&random) % 7;
        if (step < steps) blocks[slot].start = filled(blocks[slot].size, slot + 1);
    }
}

static inline void wait_for_success(pid_t child) {
    int outcome;
    CHECK(child > 0 && waitpid(child, &outcome, 0) == child && outcome == 0);
}

int main(int count, char **arguments) {
    char name[100];
    CHECK(count > 1);
    snprintf(name, sizeof name, "case_%s", arguments[1]);
    void (*run)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, name);
    CHECK(run);
#ifndef ANY_ALLOCATOR
    CHECK(heap());
#endif
    alarm(100);
    run();
}
