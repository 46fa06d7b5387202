/* replace THREADS SLOTS STEPS LEAST_KIB MOST_KIB: each thread replaces its blocks at random, and
 * writes each page once. With one thread, the checksum is the peak of live bytes. */
#include "report.h"

static size_t slots, steps, least, most;

static void *work(void *number) {
    uint64_t random = (uint64_t)number * 0x9e3779b97f4a7c15;
    struct { char *start; size_t size; } blocks[slots];
    size_t live = 0, peak = 0;
    memset(blocks, 0, sizeof blocks);
    for (size_t step = 0; step < steps; step++) {
        size_t slot = draw(&random) % slots, size = draw_size(&random, least, most);
        free(blocks[slot].start);
        live += size - blocks[slot].size;
        if (live > peak) peak = live;
        blocks[slot].size = size;
        write_each_page(blocks[slot].start = malloc(size), size);
    }
    for (size_t slot = 0; slot < slots; slot++) free(blocks[slot].start);
    return (void *)peak;
}

int main(int, char **arguments) {
    slots = atol(arguments[2]), steps = atol(arguments[3]);
    least = atol(arguments[4]) * KIB, most = atol(arguments[5]) * KIB;
    double started = now();
    finish(started, on_threads(atol(arguments[1]), work));
}
