/* buffers [THREADS]: a server's threads each fill scratch buffers of 64 KiB to 1 MiB, and keep a
 * few. The blocks are so small that the allocator's locks show. */
#include <sys/sysinfo.h>

#include "report.h"

#define SLOTS 16
static size_t steps;

static void *work(void *number) {
    uint64_t random = (uint64_t)number * 0x9e3779b97f4a7c15, sum = 0;
    unsigned char *buffers[SLOTS] = {0};
    for (size_t step = 0; step < steps; step++) {
        size_t slot = draw(&random) % SLOTS, size = draw_size(&random, 64 * KIB, MIB);
        free(buffers[slot]);
        buffers[slot] = memset(malloc(size), step, size);
        sum += buffers[slot][draw(&random) % size];
    }
    for (size_t slot = 0; slot < SLOTS; slot++) free(buffers[slot]);
    return (void *)sum;
}

int main(int count, char **arguments) {
    size_t threads = count > 1 ? atol(arguments[1]) : 8, cores = get_nprocs();
    steps = 60000 * (threads < cores ? threads : cores) / threads;
    double started = now();
    finish(started, on_threads(threads, work));
}
