/* How a C program of the benchmark reports, as report.py does, and its random numbers. */
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define PAGE 4096

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline void finish(double started, uint64_t checksum) {
    printf("loop_s=%.4f checksum=%lu\n", now() - started, checksum);
    fflush(stdout);
    while (getchar() != EOF) {}
}

static inline uint64_t draw(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

/* Each doubling of the size is equally likely. */
static inline size_t draw_size(uint64_t *state, size_t least, size_t most) {
    return least * pow((double)most / least, (draw(state) >> 11) / 0x1p53);
}

static inline void write_each_page(char *block, size_t size) {
    for (size_t at = 0; at < size; at += PAGE) block[at] = 1;
}

/* Runs `work` on each thread with its number from 1, and adds up the results. */
static inline uint64_t on_threads(size_t count, void *(*work)(void *)) {
    pthread_t threads[count];
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, (void *)(i + 1));
    for (size_t i = 0; i < count; i++) {
        void *result;
        pthread_join(threads[i], &result);
        sum += (uint64_t)result;
    }
    return sum;
}
