/* A data loader: two threads decode samples into buffers that they grow with realloc, and two
 * others batch and free them, keeping the last few batches as a prefetcher does.
 * So blocks die on another thread than they were born on. */
#include <unistd.h>

#include "report.h"

#define SAMPLES 1600
#define BATCH 8
#define PREFETCHED 4

struct sample { unsigned char *bytes; size_t size; };
static int queue[2][2], done[2][2];

static void decode(int lane) {
    uint64_t random = 0x9e3779b97f4a7c15 * (lane + 1);
    for (int i = 0; i < SAMPLES; i++) {
        struct sample sample = {NULL, 0};
        for (size_t wanted = draw_size(&random, 100 * KIB, 12 * MIB); sample.size < wanted;) {
            size_t more = sample.size / 2 + 32 * KIB;
            sample.bytes = realloc(sample.bytes, sample.size + more);
            memset(sample.bytes + sample.size, i, more);
            sample.size += more;
        }
        char credit;
        if (i >= BATCH && read(done[lane][0], &credit, 1) != 1) abort();
        if (write(queue[lane][1], &sample, sizeof sample) != sizeof sample) abort();
    }
}

static uint64_t batch(int lane) {
    uint64_t sum = 0;
    unsigned char *ready[PREFETCHED] = {0};
    for (int i = 0; i < SAMPLES / BATCH; i++) {
        struct sample samples[BATCH];
        size_t total = 0, at = 0;
        for (int j = 0; j < BATCH; j++) {
            if (read(queue[lane][0], &samples[j], sizeof *samples) != sizeof *samples) abort();
            total += samples[j].size;
        }
        unsigned char *joined = malloc(total);
        for (int j = 0; j < BATCH; at += samples[j++].size) {
            memcpy(joined + at, samples[j].bytes, samples[j].size);
            free(samples[j].bytes);
            if (write(done[lane][1], "", 1) != 1) abort();
        }
        for (at = 0; at < total; at += PAGE) sum += joined[at];
        free(ready[i % PREFETCHED]);
        ready[i % PREFETCHED] = joined;
    }
    for (int i = 0; i < PREFETCHED; i++) free(ready[i]);
    return sum;
}

static void *work(void *number) {
    size_t role = (size_t)number - 1;
    if (role >= 2) return (void *)batch(role - 2);
    decode(role);
    return NULL;
}

int main(void) {
    for (int lane = 0; lane < 2; lane++)
        if (pipe(queue[lane]) || pipe(done[lane])) abort();
    double started = now();
    finish(started, on_threads(4, work));
}
