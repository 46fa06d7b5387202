/* Blocks of 256 KiB to 128 MiB are replaced at random, and each page is written once.
 * The checksum is the peak of live bytes. */
#include "report.h"

#define SLOTS 40

int main(void) {
    struct { char *start; size_t size; } blocks[SLOTS] = {0};
    uint64_t random = 0x9e3779b97f4a7c15, live = 0, peak = 0;
    double started = now();
    for (int step = 0; step < 1500; step++) {
        size_t slot = draw(&random) % SLOTS, size = draw_size(&random, 256 * KIB, 128 * MIB);
        free(blocks[slot].start);
        live += size - blocks[slot].size;
        if (live > peak) peak = live;
        blocks[slot].size = size;
        write_each_page(blocks[slot].start = malloc(size), size);
    }
    finish(started, peak);
}
