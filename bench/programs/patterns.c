/* patterns NAME: one way of using malloc, in a loop that does little else. Without a name it lists them. */
#include <malloc.h>
#include <stdatomic.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "report.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static void *plain(size_t size) { return malloc(size); }
static void *zeroed(size_t size) { return calloc(1, size); }
static void *on_a_line(size_t size) { return memalign(64, size); }
static void *on_a_page(size_t size) { return memalign(PAGE, size); }
static void *on_a_huge_page(size_t size) { return memalign(2 * MIB, size); }

/* Replaces blocks at random, and writes at most `written` bytes of each. */
static uint64_t replace(void *(*make)(size_t), size_t slots, size_t least, size_t most, size_t written, size_t steps) {
    uint64_t random = 0x9e3779b97f4a7c15, sum = 0;
    size_t sizes[1021];
    for (size_t i = 0; i < COUNT(sizes); i++) sizes[i] = draw_size(&random, least, most);
    char **blocks = calloc(slots, sizeof *blocks);
    for (size_t step = 0; step < steps; step++) {
        size_t slot = draw(&random) % slots, size = sizes[step % COUNT(sizes)];
        free(blocks[slot]);
        write_each_page(blocks[slot] = make(size), size < written ? size : written);
        sum += size;
    }
    for (size_t slot = 0; slot < slots; slot++) free(blocks[slot]);
    free(blocks);
    return sum;
}

#define ALL SIZE_MAX
static uint64_t medium(void) { return replace(plain, 2000, KIB, 64 * KIB, ALL, 4000000); }
static uint64_t around_64k(void) { return replace(plain, 500, 32 * KIB, 128 * KIB, ALL, 1500000); }
static uint64_t scratch(void) { return replace(plain, 1, 64 * KIB, 64 * KIB, 1, 10000000); }
static uint64_t scratch_large(void) { return replace(plain, 4, MIB, 8 * MIB, 1, 3000000); }
static uint64_t many_large(void) { return replace(plain, 10000, 64 * KIB, 256 * KIB, ALL, 500000); }
static uint64_t lines(void) { return replace(on_a_line, 1000, 4, 16 * KIB, ALL, 15000000); }
static uint64_t pages(void) { return replace(on_a_page, 1000, 256, 256 * KIB, ALL, 2000000); }
static uint64_t huge_pages(void) { return replace(on_a_huge_page, 32, MIB, 16 * MIB, ALL, 10000); }
static uint64_t zeros(void) { return replace(zeroed, 16, 64 * KIB, 8 * MIB, ALL, 6000); }
static uint64_t zeros_large(void) { return replace(zeroed, 4, 32 * MIB, 128 * MIB, ALL, 80); }
static uint64_t zeros_unused(void) { return replace(zeroed, 4, MIB, 16 * MIB, 1, 2000); }

/* Grows buffers side by side, `step` bytes at a time. */
static uint64_t append(size_t count, size_t step, size_t most, size_t rounds) {
    uint64_t sum = 0;
    while (rounds--) {
        char *buffers[count];
        memset(buffers, 0, sizeof buffers);
        for (size_t size = 0; size < most; size += step)
            for (size_t i = 0; i < count; i++) memset((buffers[i] = realloc(buffers[i], size + step)) + size, 1, step);
        for (size_t i = 0; i < count; i++) sum += buffers[i][most / 2], free(buffers[i]);
    }
    return sum;
}

static uint64_t append_short(void) { return append(8, 24, 48 * KIB, 500); }
static uint64_t append_long(void) { return append(2, 100, 8 * MIB, 10); }
static uint64_t append_many(void) { return append(64, 16 * KIB, 3 * MIB, 4); }

static uint64_t build_and_drop(void) {
    uint64_t random = 1, sum = 0;
    for (int round = 0; round < 6; round++) {
        void **last = NULL;
        for (int i = 0; i < 3000000; i++) {
            void **node = malloc(24 + draw(&random) % 100);
            *node = last, last = node;
        }
        for (void **next; last; last = next, sum++) next = *last, free(last);
    }
    return sum;
}

static _Atomic(char *) mailboxes[1024];
static void *post_or_collect(void *number) {
    uint64_t random = 1;
    for (size_t step = 0; step < 6000000; step++) {
        _Atomic(char *) *box = &mailboxes[step % COUNT(mailboxes)];
        int posts = (size_t)number == 1;
        while ((*box == NULL) != posts) sched_yield();
        if (!posts) free(*box);
        atomic_store_explicit(box, posts ? memset(malloc(16 + draw(&random) % 500), 1, 16) : NULL, memory_order_release);
    }
    return number;
}
static uint64_t hand_over(void) { return on_threads(2, post_or_collect); }

static void *short_job(void *) {
    void *blocks[40];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = memset(malloc(16 << i % 15), 1, 16);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    return (void *)1;
}
static uint64_t short_threads(void) {
    uint64_t sum = 0;
    for (int i = 0; i < 2000; i++) sum += on_threads(4, short_job);
    return sum;
}

static uint64_t forks(void) {
    uint64_t sum = 0;
    for (int i = 0; i < 30; i++) {
        sum += replace(plain, 16, MIB, 16 * MIB, ALL, 100);
        if (!fork()) _exit(0);
        wait(NULL);
    }
    return sum;
}

#define NAMED(function) {#function, function}
static const struct { const char *name; uint64_t (*run)(void); } patterns[] = {
    NAMED(medium), NAMED(around_64k), NAMED(scratch), NAMED(scratch_large), NAMED(many_large),
    NAMED(lines), NAMED(pages), NAMED(huge_pages), NAMED(zeros), NAMED(zeros_large), NAMED(zeros_unused),
    NAMED(append_short), NAMED(append_long), NAMED(append_many),
    NAMED(build_and_drop), NAMED(hand_over), NAMED(short_threads), NAMED(forks),
};

int main(int count, char **arguments) {
    for (size_t i = 0; i < COUNT(patterns); i++) {
        double started = now();
        if (count == 1) puts(patterns[i].name);
        else if (!strcmp(arguments[1], patterns[i].name)) finish(started, patterns[i].run());
    }
}
