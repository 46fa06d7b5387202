/* Threads, fork, exec and exit. */
#include <stdatomic.h>

#include "check.h"

static atomic_int stop;
static _Atomic(size_t *) shared[64];

/* Each block starts and ends with its size, and is freed by whichever thread finds it. */
static void swap_block(uint64_t *random) {
    size_t words = (4 + draw(random) % 4) << draw(random) % 19;
    size_t *block = draw(random) % 4 ? malloc(words * 8) : calloc(words, 8);
    block[0] = block[words - 1] = words;
    if (draw(random) % 4 == 0) {
        block = realloc(block, words * 16);
        CHECK(block[0] == words && block[words - 1] == words);
        block[0] = block[2 * words - 1] = 2 * words;
    }
    size_t *other = atomic_exchange(&shared[draw(random) % COUNT(shared)], block);
    CHECK(!other || other[other[0] - 1] == other[0]);
    free(other);
}

static void *swap_until_stopped(void *seed) {
    uint64_t random = (uint64_t)seed;
    for (int steps = 0; steps < 100 || !stop; steps++) swap_block(&random);
    return NULL;
}

static void alongside_threads(size_t count, void (*work)(void)) {
    pthread_t workers[count];
    for (size_t i = 0; i < count; i++) CHECK(!pthread_create(&workers[i], NULL, swap_until_stopped, (void *)i));
    work();
    stop = 1;
    for (size_t i = 0; i < count; i++) pthread_join(workers[i], NULL);
}

static void fork_repeatedly(void) {
    for (uint64_t random = 0, i = 0; i < 100; i++) {
        usleep(3000);
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            for (int j = 0; j < 100; j++) swap_block(&random);
            if (i % 10 == 0) execlp("true", "true", NULL);
            exit(0);
        }
        wait_for_success(child);
    }
}

CASE(fork_while_threads_allocate) { alongside_threads(4, fork_repeatedly); }

static void trim_repeatedly(void) {
    for (int i = 0; i < 300; i++) malloc_trim(0), usleep(5000);
}

CASE(trim_while_threads_allocate) { alongside_threads(8, trim_repeatedly); }

static void nothing(void) {}

CASE(threads_come_and_go) {
    for (int round = 0; round < 20; round++) alongside_threads(20, nothing);
    for (size_t i = 0; i < COUNT(shared); i++) free(shared[i]);
    malloc_trim(0);
    CHECK(stats().large == 0 && resident() < 24 * MIB);
}

static void allocate_large(void) { free(filled(20 * MIB, 1)); }

/* Registered before any library's constructor, and before the first malloc. */
static void register_early(int count, char **arguments) {
    if (count > 1 && strstr(arguments[1], "handlers")) pthread_atfork(allocate_large, allocate_large, allocate_large);
}
__attribute__((used, section(".preinit_array"))) static void (*early)(int, char **) = register_early;

CASE(fork_handlers_may_allocate) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    wait_for_success(child);
}

CASE(fork_leaves_no_cache_and_no_thread) {
    free(filled(200 * MIB, 1));
    CHECK(threads() == 2);
    pid_t child = fork();
    CHECK(threads() == 1 && resident() < 16 * MIB);
    free(filled(100 * MIB, 1));
    EVENTUALLY(resident() < 16 * MIB);
    if (child == 0) _exit(0);
    wait_for_success(child);
}

static FILE *lines;

static void *read_long_line(void *) {
    char *line = NULL;
    size_t size = 0;
    CHECK(getline(&line, &size, lines) == MIB + 1);
    return line;
}

static void *flush_all(void *) { return fflush(NULL) ? NULL : lines; }

static void *write_long_line(void *pipe) {
    usleep(300000);
    char *line = filled(MIB + 1, 'x');
    line[MIB] = '\n';
    CHECK(write(*(int *)pipe, line, MIB + 1) == MIB + 1);
    return line;
}

/* fork waits for the list of streams, whose holder waits for a stream, whose holder reallocates. */
CASE(fork_while_stdio_allocates) {
    int ends[2];
    pthread_t reader, flusher, writer;
    CHECK(pipe(ends) == 0 && (lines = fdopen(ends[0], "r")));
    pthread_create(&writer, NULL, write_long_line, &ends[1]);
    pthread_create(&reader, NULL, read_long_line, NULL), usleep(100000);
    pthread_create(&flusher, NULL, flush_all, NULL), usleep(100000);
    pid_t child = fork();
    if (child == 0) exit(0);
    wait_for_success(child);
}

static void *free_soon(void *block) {
    usleep(1000);
    free(block);
    return NULL;
}

CASE(a_free_during_fork_still_goes_back) {
    pthread_t freeing;
    char *block = filled(200 * MIB, 1);
    free(filled(400 * MIB, 1));
    pthread_create(&freeing, NULL, free_soon, block);
    pid_t child = fork();
    if (child == 0) _exit(0);
    wait_for_success(child);
    EVENTUALLY(resident() < 16 * MIB);
}

/* The loader frees a thread's storage while it holds the lock that pthread_create needs. */
CASE(the_loader_may_free_large_blocks) {
    void *(*use)(void *) = dlsym(dlopen("./plugin.so", RTLD_NOW), "use_thread_local");
    pthread_t workers[12];
    for (size_t i = 0; i < COUNT(workers); i++) CHECK(!pthread_create(&workers[i], NULL, use, NULL));
    EVENTUALLY(stats().large >= COUNT(workers) * 12 * MIB && threads() == 1);
    for (size_t i = 0; i < COUNT(workers); i++) pthread_join(workers[i], NULL);
    CHECK(stats().cached > 12 * MIB);
}

CASE(calls_for_lone_threads_still_work) {
    free(filled(100 * MIB, 1));
    /* It needs no privilege, and fails in a process with a second thread. */
    CHECK(threads() == 2 && unshare(CLONE_VM) == 0);
}

CASE(the_keeper_takes_no_signal_and_no_descriptor) {
    free(filled(100 * MIB, 1));
    sigset_t set, pending;
    sigemptyset(&set), sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGTERM);
    int lowest = dup(2);
    close(lowest);
    for (int i = 0; i < 2000000; i++) CHECK(dup(2) == lowest && close(lowest) == 0);
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGTERM));
}

static void *finish_later(void *) {
    usleep(100000);
    free(filled(100 * MIB, 1));
    printf("flushed at exit");
    return NULL;
}

CASE(main_thread_ends_first) {
    pthread_t last;
    free(filled(100 * MIB, 1));
    pthread_create(&last, NULL, finish_later, NULL);
    pthread_exit(NULL);
}

static void *kept[2];

static void free_at_exit(void) {
    size_t before = resident();
    free(kept[0]);
    for (void **next, **object = kept[1]; object; object = next) next = *object, free(object);
    CHECK(resident() >= before && threads() == 1);
}

CASE(nothing_is_released_at_exit) {
    kept[0] = filled(50 * MIB, 1);
    for (int i = 0; i < 100000; i++) {
        void **object = (void **)filled(500, 1);
        *object = kept[1], kept[1] = object;
    }
    atexit(free_at_exit);
}

static void *churn_and_say_from_where(void *top) {
    *(char **)top = (char *)__builtin_frame_address(0);
    churn(300);
    for (int index = 0; index < 2000; index++) filled(30 * KIB, 1);
    return NULL;
}

CASE(little_stack_is_needed) {
    static char stack[256 * KIB];
    char *top, *deepest = memset(stack, 'x', sizeof stack);
    pthread_t thread;
    pthread_attr_t painted;
    pthread_attr_init(&painted);
    pthread_attr_setstack(&painted, stack, sizeof stack);
    CHECK(!pthread_create(&thread, &painted, churn_and_say_from_where, &top) && !pthread_join(thread, NULL));
    while (*deepest == 'x') deepest++;
    CHECK(top - deepest < 10 * KIB);
}

CASE(the_keeper_is_gone_when_the_user_changes) {
    free(filled(100 * MIB, 1));
    CHECK(threads() == 2 && setresgid(-1, -1, -1) == 0 && threads() == 1);
}

CASE(pages_stay_once_the_program_has_asked_for_that) {
    CHECK(mallopt(M_TRIM_THRESHOLD, -1) && mallopt(M_MMAP_MAX, 0));
    for (int round = 0; round < 10; round++) free(memset(calloc(50, MIB), 1, 50 * MIB)), malloc_trim(0);
    CHECK(resident() > 50 * MIB && resident() < 70 * MIB && stats().released == 0);
}
