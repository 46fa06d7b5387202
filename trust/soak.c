/* Threads replace blocks whose sizes drift, hand some to each other, and check them. Each period it
 * prints its peak of resident and of live MiB, its mappings, and MiB filled in a second of processor time. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static size_t slot_count;
static _Atomic(size_t *) *slots;
static atomic_size_t live, filled, shift;

static uint64_t draw(uint64_t *state) { return (*state = *state * 6364136223846793005 + 1442695040888963407) >> 24; }

static void *work(void *seed) {
    for (uint64_t random = (uint64_t)seed;;) {
        size_t size = (4096 + draw(&random) % 4096) << (draw(&random) % 9 + shift) & ~(size_t)7;
        _Atomic(size_t *) *slot = &slots[draw(&random) % slot_count];
        size_t *old = atomic_exchange(slot, NULL), *block = NULL;
        if (old && old[*old / 8 - 1] != *old) abort();
        if (old) live -= *old;
        if (old && draw(&random) % 8 == 0) block = realloc(old, size);
        else free(old), block = malloc(size);
        memset(block, 1, size);
        block[0] = block[size / 8 - 1] = size, live += size, filled += size;
        /* Another thread may have filled the slot meanwhile. */
        if ((old = atomic_exchange(slot, block))) live -= *old, free(old);
    }
}

static size_t resident_mib(void) {
    FILE *file = fopen("/proc/self/status", "r");
    size_t kib = 0;
    for (char line[512]; fgets(line, sizeof line, file);) sscanf(line, "RssAnon: %zu", &kib);
    return fclose(file), kib >> 10;
}

static size_t mappings(void) {
    FILE *file = fopen("/proc/self/maps", "r");
    size_t count = 0;
    for (int byte; (byte = getc(file)) != EOF;) count += byte == '\n';
    return fclose(file), count;
}

int main(int count, char **arguments) {
    int periods = atoi(arguments[1]), seconds = atoi(arguments[2]);
    slots = calloc(slot_count = atoi(arguments[3]), sizeof *slots);
    for (size_t thread = 0; thread < 4; thread++) pthread_create(&(pthread_t){0}, NULL, work, (void *)thread);
    for (int period = 0; period < periods; period++) {
        size_t most_resident = 0, most_live = 0, before = filled;
        clock_t began = clock();
        for (int tick = 0; tick < seconds * 20; tick++, usleep(50000)) {
            shift = 2 + tick * 4 / (seconds * 20);
            size_t resident = resident_mib();
            if (resident > most_resident) most_resident = resident;
            if (live >> 20 > most_live) most_live = live >> 20;
        }
        double speed = ((filled - before) >> 20) / ((double)(clock() - began) / CLOCKS_PER_SEC);
        printf("%zu %zu %zu %.0f\n", most_resident, most_live, mappings(), speed);
        fflush(stdout);
    }
    _exit(0);
}
