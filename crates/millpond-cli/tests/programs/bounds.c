/* How much memory the process keeps. */
#include "check.h"

static void *fill_small(size_t bytes) {
    void **last = NULL;
    for (size_t i = 0; i < bytes / 256; i++) {
        void **object = (void **)filled(256, 1);
        *object = last, last = object;
    }
    return last;
}

static void free_small(void **last) {
    for (void **next; last; last = next) next = *last, free(last);
}

CASE(idle_memory_goes_back_and_the_keeper_ends) {
    CHECK(threads() == 1);
    for (int round = 0; round < 2; round++) {
        churn(200);
        CHECK(resident() > 30 * MIB && stats().moved > 0);
        EVENTUALLY(resident() < 4 * MIB && threads() == 1);
    }
}

CASE(idle_small_objects_go_back_too) {
    void *objects = fill_small(200 * MIB);
    CHECK(threads() == 1);
    free_small(objects);
    EVENTUALLY(resident() < 24 * MIB && threads() == 1);
}

CASE(survivors_do_not_pin_their_frames) {
    static char *blocks[1600];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = filled(128 * KIB, 1);
    for (size_t i = 0; i < COUNT(blocks); i++)
        if (i % 10) free(blocks[i]);
    for (int i = 0; i < 10; i++) blocks[10 * i + 1] = filled(18 * MIB, 2);
    CHECK(peak_resident() < 230 * MIB);
    for (int i = 0; i < 10; i++) free(blocks[10 * i + 1]);
    EVENTUALLY(resident() < 26 * MIB);
    for (size_t i = 0; i < COUNT(blocks); i += 10) CHECK(holds(blocks[i], 128 * KIB, 1));
}

CASE(a_locked_page_does_not_keep_the_rest) {
    static char *blocks[200];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = filled(i % 2 ? 64 * KIB : i == 100 ? 1900 * KIB : MIB, 1);
    CHECK(mlock(blocks[100], 1) == 0);
    for (size_t i = 0; i < COUNT(blocks); i += 2) free(blocks[i]);
    malloc_trim(0);
    CHECK(resident() < 16 * MIB);
}

CASE(large_and_small_share_one_peak) {
    free(filled(300 * MIB, 1));
    free_small(fill_small(300 * MIB));
    free(filled(300 * MIB, 1));
    CHECK(peak_resident() < 340 * MIB);
}

CASE(the_cache_gives_way_to_direct_mappings) {
    free(filled(300 * MIB, 1));
    for (int i = 0; i < 100; i++) {
        memset(mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 2 * MIB);
        usleep(2000);
    }
    CHECK(peak_resident() < 400 * MIB);
}

CASE(sparse_tables_stay_cheap) {
    uint64_t random = 1;
    for (int zeroed = 0; zeroed < 2; zeroed++) {
        free(filled(200 * MIB, 1));
        char *table = zeroed ? calloc(4, GIB) : malloc(4 * GIB);
        /* Reading maps the kernel's page of zeros, which must not pass for being filled. */
        CHECK(table && (!zeroed || holds(table, 256 * MIB, 0)));
        usleep(100000);
        for (int i = 0; i < 1000; i++) table[draw(&random) % (4 * GIB)] = 1;
        CHECK(resident() < 32 * MIB);
        free(table);
        CHECK(stats().cached < 32 * MIB);
    }
}

CASE(barely_used_blocks_leave_nothing_behind) {
    uint64_t random = 1;
    for (int zeroed = 0; zeroed < 2; zeroed++) {
        char *blocks[4] = {}, *first = malloc(MIB);
        for (int turn = 0; turn < 10000; turn++) {
            size_t slot = draw(&random) % COUNT(blocks), size = 34 * MIB + draw(&random) % (30 * MIB);
            free(blocks[slot]);
            CHECK(blocks[slot] = zeroed ? calloc(1, size) : malloc(size));
            blocks[slot][0] = 1;
            CHECK(blocks[slot] < first + 2 * GIB);
        }
        CHECK(status("VmSize:") * KIB < 500 * MIB);
        for (size_t slot = 0; slot < COUNT(blocks); slot++) free(blocks[slot]);
    }
}

CASE(a_big_realloc_needs_no_second_copy) {
    char *block = filled(300 * MIB, 1);
    filled(MIB, 2);
    CHECK(holds(realloc(block, 310 * MIB), 300 * MIB, 1));
    CHECK(stats().moved >= 296 * MIB && peak_resident() < 330 * MIB);
}

CASE(an_address_limit_set_later_leaves_room) {
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){512 * MIB, 512 * MIB}) == 0);
    churn(200);
    free(filled(350 * MIB, 1));
    void *direct = mmap(NULL, 300 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(direct != MAP_FAILED && malloc(300 * MIB) == NULL && errno == ENOMEM);
    munmap(direct, 300 * MIB);
    size_t total = 0;
    while (malloc(500)) total += 500;
    CHECK(errno == ENOMEM && total > 400 * MIB);
}

CASE(the_cache_fits_a_new_address_limit_at_once) {
    for (int call = 0; call < 4; call++) {
        CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
        free(filled(200 * MIB, 1));
        struct rlimit limit = {status("VmSize:") * KIB, RLIM_INFINITY};
        CHECK(stats().cached > 150 * MIB);
        CHECK(0 == (call == 0   ? setrlimit(RLIMIT_AS, &limit)
                    : call == 1 ? setrlimit64(RLIMIT_AS, (struct rlimit64 *)&limit)
                    : call == 2 ? prlimit(0, RLIMIT_AS, &limit, NULL)
                                : prlimit64(0, RLIMIT_AS, (struct rlimit64 *)&limit, NULL)));
        CHECK(munmap(mmap(NULL, 150 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 150 * MIB) == 0);
    }
}

/* Many turns, so that some meet the keeper in the middle of its round. */
CASE(freed_addresses_can_be_mapped_at_once) {
    size_t size = 30 * MIB;
    churn(20);
    malloc_trim(0);
    size_t limit = status("VmSize:") * KIB + size + 16 * MIB;
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
    for (int turn = 0; turn < 5000; turn++) {
        void *volatile block = malloc(size);
        CHECK(block);
        free(block);
        CHECK(munmap(mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size) == 0);
    }
}

CASE(scarce_mappings_are_left_to_the_program) {
    size_t limit, page = getpagesize();
    CHECK(fscanf(fopen("/proc/sys/vm/max_map_count", "r"), "%zu", &limit) == 1);
    char *pages = mmap(NULL, limit * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t next = 0;
    for (; next < limit - 150; next += 2) CHECK(mprotect(pages + next * page, page, PROT_READ) == 0);
    churn(1000);
    CHECK(stats().moved == 0 && peak_resident() < stats().peak_live + 32 * MIB);
    for (; next < limit - 100; next += 2) CHECK(mprotect(pages + next * page, page, PROT_READ) == 0);
}

CASE(nothing_moves_once_mpi_is_loaded) {
    churn(200);
    size_t moved = stats().moved;
    CHECK(moved > 0 && dlopen("libmpi.so.40", RTLD_NOW));
    malloc_trim(0);
    churn(200);
    CHECK(stats().moved == moved);
}

CASE(moves_are_off) {
    churn(200);
    CHECK(stats().moved == 0 && peak_resident() < stats().peak_live + 32 * MIB);
}

/* Run with a limit of 100 MiB. */
CASE(large_blocks_meet_the_limit) {
    free(filled(90 * MIB, 1));
    char *block = filled(60 * MIB, 1);
    CHECK(malloc(60 * MIB) == NULL && errno == ENOMEM && resident() < 70 * MIB);
    CHECK(realloc(block, 110 * MIB) == NULL && holds(realloc(block, 90 * MIB), 60 * MIB, 1));
    CHECK(stats().limit == 100 * MIB);
}

CASE(small_objects_meet_the_limit) {
    void **last = NULL;
    size_t total = 0;
    free(filled(90 * MIB, 1));
    for (void **object; (object = malloc(256)); total += 256) *object = last, last = object;
    CHECK(errno == ENOMEM && total > 90 * MIB && total <= 100 * MIB && peak_resident() < 120 * MIB);
    free_small(last);
    filled(90 * MIB, 1);
}

CASE(shrinking_never_fails) {
    char *large = filled(MIB, 1), *small = filled(8000, 2);
    for (size_t size = 60 * KIB; size >= 16; size /= 2) while (malloc(size)) {}
    CHECK(holds(realloc(large, 50000), 50000, 1) && holds(realloc(small, 700), 700, 2));
}

static pthread_barrier_t crowd;

static void *allocate_in_a_crowd(void *number) {
    pthread_barrier_wait(&crowd);
    for (uint64_t random = (uint64_t)number, turn = 0; turn < 24; turn++) {
        size_t size = turn % 4 ? 1 + draw(&random) % KIB : 40 * KIB;
        free(filled(100 * KIB + draw(&random) % MIB, 1));
        CHECK(turn % 3 == 0 ? malloc(size) : turn % 3 == 1 ? calloc(1, size) : memalign(64, size));
    }
    pthread_barrier_wait(&crowd);
    return NULL;
}

static void be_a_crowd(void) {
    pthread_t all[400];
    pthread_attr_t small_stack;
    CHECK(!pthread_attr_init(&small_stack) && !pthread_attr_setstacksize(&small_stack, 256 * KIB));
    pthread_barrier_init(&crowd, NULL, COUNT(all));
    for (size_t i = 0; i < COUNT(all); i++) CHECK(!pthread_create(&all[i], &small_stack, allocate_in_a_crowd, (void *)i));
    for (size_t i = 0; i < COUNT(all); i++) pthread_join(all[i], NULL);
    CHECK(status("VmSize:") * KIB < 2 * stats().peak_live + GIB);
}

/* The threads queue up behind the heap's locks, and then fill the arenas all at once. */
CASE(a_crowd_of_threads_is_never_refused) {
    for (int round = 0; round < 10; round++) {
        pid_t children[2];
        for (size_t i = 0; i < COUNT(children); i++)
            if (!(children[i] = fork())) be_a_crowd(), _exit(0);
        for (size_t i = 0; i < COUNT(children); i++) wait_for_success(children[i]);
    }
}
