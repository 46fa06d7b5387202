/* small THREADS: objects of 8 bytes to 1 KiB, mostly tiny, replaced at random and freed in batches. */
#include "report.h"

#define SLOTS 4096
static size_t steps = 120000000;

static void *work(void *number) {
    uint64_t random = (uint64_t)number * 0x9e3779b97f4a7c15, sum = 0;
    unsigned char *objects[SLOTS] = {0};
    for (size_t step = 0; step < steps; step++) {
        uint64_t bits = draw(&random);
        unsigned char **slot = &objects[bits % SLOTS];
        free(*slot);
        *slot = malloc(8 + ((bits >> 16) % 1017 >> (bits >> 32) % 4));
        sum += **slot = bits;
        if (step % (64 * SLOTS) == 0)
            for (size_t i = 0; i < SLOTS; i++) free(objects[i]), objects[i] = NULL;
    }
    for (size_t i = 0; i < SLOTS; i++) free(objects[i]);
    return (void *)sum;
}

int main(int, char **arguments) {
    size_t threads = atol(arguments[1]);
    steps /= threads > 2 ? threads / 2 : 1;
    double started = now();
    finish(started, on_threads(threads, work));
}
