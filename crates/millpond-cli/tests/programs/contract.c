/* The malloc interface as glibc documents it. */
#include "check.h"

static const size_t SIZES[] = {0, 1, 8, 15, 24, 1000, 1025, 8193, 40000, 65535, 65536, 600000, 2 * MIB, 5 * MIB + 1, 40 * MIB};
static volatile size_t most = SIZE_MAX;

CASE(blocks_are_aligned_distinct_and_usable_to_the_end) {
    char *blocks[COUNT(SIZES) * 4];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK((blocks[i] = malloc(SIZES[i / 4])) && (uintptr_t)blocks[i] % 16 == 0);
        CHECK(malloc_usable_size(blocks[i]) >= SIZES[i / 4]);
        memset(blocks[i], i, malloc_usable_size(blocks[i]));
    }
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(holds(blocks[i], malloc_usable_size(blocks[i]), i));
        free(blocks[i]);
    }
    free(NULL);
    CHECK(malloc_usable_size(NULL) == 0);
}

CASE(calloc_clears_recycled_memory) {
    for (size_t i = 0; i < COUNT(SIZES); i++)
        for (size_t j = 0; j < COUNT(SIZES); j++) {
            free(filled(SIZES[i] + 1, 0xff));
            char *block = calloc(1, SIZES[j]);
            CHECK(block && (uintptr_t)block % 16 == 0 && holds(block, SIZES[j], 0));
            free(memset(block, 0xff, SIZES[j]));
        }
}

CASE(calloc_clears_memory_that_was_locked) {
    char *blocks[6];
    for (int i = 0; i < 6; i++) blocks[i] = filled(200 * KIB, 0xff);
    CHECK(mlock(blocks[2], 200 * KIB) == 0);
    free(blocks[2]);
    malloc_trim(0);
    for (int i = 0; i < 30; i++) CHECK(holds(calloc(1, 190 * KIB), 190 * KIB, 0));
}

CASE(realloc_keeps_contents_between_all_sizes) {
    for (size_t i = 1; i < COUNT(SIZES); i++)
        for (size_t j = 1; j < COUNT(SIZES); j++) {
            unsigned char *block = realloc(NULL, SIZES[i]);
            char *neighbour = filled(SIZES[i], 7);
            for (size_t at = 0; at < SIZES[i]; at++) block[at] = at % 251;
            CHECK((block = realloc(block, SIZES[j])) && (uintptr_t)block % 16 == 0);
            for (size_t at = 0; at < SIZES[i] && at < SIZES[j]; at++) CHECK(block[at] == at % 251);
            memset(block, 0, SIZES[j]);
            CHECK(holds(neighbour, SIZES[i], 7) && realloc(block, 0) == NULL);
            free(neighbour);
        }
}

CASE(a_slowly_growing_object_rarely_moves) {
    char *object = filled(16, 1);
    int moves = 0;
    for (size_t size = 32; size < 60 * KIB; size += 16) {
        uintptr_t before = (uintptr_t)object;
        CHECK((object = realloc(object, size)) && holds(object, size - 16, 1));
        memset(object + size - 16, 1, 16);
        moves += (uintptr_t)object != before;
    }
    CHECK(moves < 60 && malloc_usable_size(realloc(object, 100)) < 200);
}

CASE(every_alignment_is_honoured) {
    for (size_t align = 8; align <= 64 * MIB; align *= 2)
        for (size_t i = 0; i < COUNT(SIZES) - 2; i++) {
            void *blocks[3] = {memalign(align, SIZES[i]), aligned_alloc(align, SIZES[i])};
            CHECK(posix_memalign(&blocks[2], align, SIZES[i]) == 0);
            for (int j = 0; j < 3; j++) {
                CHECK(blocks[j] && (uintptr_t)blocks[j] % align == 0);
                char *grown = realloc(memset(blocks[j], 9, SIZES[i]), SIZES[i] + 100);
                CHECK(holds(grown, SIZES[i], 9));
                free(grown);
            }
        }
    size_t page = getpagesize();
    CHECK((uintptr_t)valloc(1) % page == 0 && (uintptr_t)memalign(48, 1) % 64 == 0);
    CHECK((uintptr_t)pvalloc(0) % page == 0 && malloc_usable_size(pvalloc(page + 1)) >= 2 * page);
}

#define FAILS(call, error) (errno = 0, (call) == NULL && errno == (error))

CASE(impossible_requests_fail_and_lose_nothing) {
    void *untouched = &untouched;
    CHECK(posix_memalign(&untouched, 24, 8) == EINVAL && posix_memalign(&untouched, 4, 8) == EINVAL);
    CHECK(posix_memalign(&untouched, 64, most) == ENOMEM && untouched == &untouched);
    CHECK(FAILS(memalign(most, 8), EINVAL) && FAILS(memalign(most / 2 + 1, 8), ENOMEM));
    CHECK(FAILS(malloc(most), ENOMEM) && FAILS(malloc(most / 2), ENOMEM) && FAILS(pvalloc(most), ENOMEM));
    CHECK(FAILS(calloc(most / 2 + 2, 2), ENOMEM));
    for (size_t i = 1; i < COUNT(SIZES); i++) {
        char *volatile block = filled(SIZES[i], 5);
        CHECK(FAILS(realloc(block, most), ENOMEM) && FAILS(reallocarray(block, most / 2 + 2, 2), ENOMEM));
        CHECK(holds(reallocarray(block, SIZES[i], 2), SIZES[i], 5));
    }
}

CASE(free_keeps_errno) {
    static char *blocks[40000];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = filled(i % 2000 ? 2000 : 9 * MIB, 1);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        errno = EDOM;
        free(blocks[i]);
        CHECK(errno == EDOM);
    }
}

CASE(the_heap_can_be_inspected_and_trimmed) {
    size_t before = mallinfo2().uordblks;
    char *block = filled(100 * MIB, 1);
    CHECK(mallinfo2().uordblks >= before + 100 * MIB && stats().large >= 100 * MIB);
    free(block);
    CHECK(mallinfo2().uordblks < before + MIB && mallinfo2().fordblks >= 96 * MIB);
    CHECK(malloc_trim(0) == 1 && resident() < 8 * MIB && malloc_trim(0) == 0);

    free(filled(50 * MIB, 1));
    CHECK(heap()->trim() >= 48 * MIB && stats().cached < MIB && stats().peak_live >= 100 * MIB);

    char xml[500] = {0};
    FILE *stream = fmemopen(xml, sizeof xml, "w");
    CHECK(malloc_info(0, stream) == 0 && fclose(stream) == 0 && strstr(xml, "</malloc>"));
    CHECK(mallopt(M_ARENA_MAX, 1) == 1);
}

CASE(pointers_from_glibc_go_back_to_glibc) {
    void *library = dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND);
    CHECK(library);
    char *(*allocate)(size_t) = dlsym(library, "allocate");
    struct mallinfo2 (*glibc)(void) = dlsym(dlopen("libc.so.6", RTLD_NOW), "mallinfo2");
    for (size_t i = 1; i < COUNT(SIZES); i++) {
        char *block = memset(allocate(SIZES[i]), 3, SIZES[i]);
        CHECK(glibc().uordblks + glibc().hblkhd >= SIZES[i] && malloc_usable_size(block) >= SIZES[i]);
        CHECK(holds(block = realloc(block, 2 * SIZES[i]), SIZES[i], 3));
        free(block);
    }
    CHECK(glibc().uordblks + glibc().hblkhd < 64 * KIB);
}

CASE(double_free) {
    char *volatile block = malloc(MIB);
    free(block);
    free(block);
}

CASE(inner_free) {
    char *volatile block = malloc(9 * MIB);
    free(block + 3 * MIB);
}

CASE(realloc_after_free) {
    char *volatile block = malloc(100 * KIB);
    free(block);
    CHECK(realloc(block, MIB));
}
