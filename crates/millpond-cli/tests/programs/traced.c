/* Hard places for a tracer to be called from. They run on any allocator. */
#define ANY_ALLOCATOR
#include "check.h"
#include <limits.h>
#include <sys/time.h>
#include <ucontext.h>

static volatile int stopping;

/* Some blocks are always sampled, and some are by chance. */
static void *allocate_a_while(void *rounds) {
    for (size_t round = 0; round < (size_t)rounds && !stopping; round++) {
        char *large = malloc(MIB), *small = filled(10 + round % 3000, 7);
        small = realloc(small, 5000);
        CHECK(large && holds(small, 10, 7));
        free(large), free(small);
    }
    return NULL;
}

CASE(fork_while_threads_allocate) {
    pthread_t others[3];
    for (size_t index = 0; index < 3; index++) pthread_create(&others[index], NULL, allocate_a_while, (void *)-1);
    for (int round = 0; round < 40; round++) {
        pid_t child = fork();
        if (child == 0) allocate_a_while((void *)50), _exit(0);
        wait_for_success(child);
    }
    stopping = 1;
    for (size_t index = 0; index < 3; index++) pthread_join(others[index], NULL);
}

CASE(many_threads_with_the_smallest_stacks) {
    pthread_t all[600];
    pthread_attr_t small;
    pthread_attr_init(&small);
    CHECK(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN) == 0);
    for (size_t index = 0; index < COUNT(all); index++) CHECK(!pthread_create(&all[index], &small, allocate_a_while, (void *)20));
    for (size_t index = 0; index < COUNT(all); index++) pthread_join(all[index], NULL);
}

static void coroutine(void) { allocate_a_while((void *)50); }

CASE(stacks_that_come_and_go) {
    for (size_t round = 0; round < 100; round++) {
        size_t size = (64 + round % 5 * 16) * KIB;
        ucontext_t here, there;
        getcontext(&there);
        there.uc_stack.ss_sp = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        there.uc_stack.ss_size = size, there.uc_link = &here;
        makecontext(&there, coroutine, 0);
        CHECK(swapcontext(&here, &there) == 0 && munmap(there.uc_stack.ss_sp, size) == 0);
    }
}

static void map_a_page(int signal) {
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

CASE(signal_handlers_may_map) {
    signal(SIGPROF, map_a_page);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    allocate_a_while((void *)30000);
}

CASE(libraries_come_and_go) {
    for (int round = 0; round < 100; round++) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        allocate_a_while((void *)5);
        CHECK(library && dlclose(library) == 0);
    }
}

CASE(no_descriptor_thread_or_error_is_left) {
    CHECK(threads() == 1 && !dlerror() && fcntl(3, F_GETFD) == -1);
    errno = EDOM;
    allocate_a_while((void *)2000);
    CHECK(errno == EDOM);
}

CASE(a_million_blocks) {
    for (int index = 0; index < 1000000; index++) free(filled(100, 1));
}

/* 48 MiB live, 32 mapped, 16 shared with a child, and 1 GiB that is never touched. */
CASE(known_amounts) {
    CHECK(malloc(GIB) && filled(24 * MIB, 1));
    for (size_t index = 0; index < 24 * KIB; index++) filled(KIB - 8, 1);
    memset(mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 32 * MIB);
    char *shared = mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    memset(shared, 1, 16 * MIB);
    sleep(2);
    if (child == 0) pause();
    usleep(100000);
    kill(child, SIGKILL);
}

/* A pool of its own, which reports its blocks. */
CASE(own_pool) {
    millpond_tracer_fn *find = (millpond_tracer_fn *)dlsym(RTLD_DEFAULT, "millpond_tracer");
    CHECK(find && !find(MILLPOND_TRACER_VERSION + 1));
    const struct millpond_tracer *tracer = find(MILLPOND_TRACER_VERSION);
    char *pool = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    tracer->owns(pool, 64 * MIB, "pool");
    for (size_t index = 0; index < 64; index++) tracer->allocated(memset(pool + index * MIB, 1, MIB), MIB);
    for (size_t index = 0; index < 48; index++) tracer->freeing(pool + index * MIB, MIB);
    sleep(1);
}

/* 48 MiB live, which a child frees unseen, and a table that is only read while another child lives. */
CASE(unusual_children) {
    static char *blocks[48];
    for (size_t index = 0; index < COUNT(blocks); index++) blocks[index] = filled(MIB, 1);
    pid_t child = _Fork();
    for (size_t index = 0; child == 0; index++) index < COUNT(blocks) ? free(blocks[index]) : _exit(0);
    wait_for_success(child);
    CHECK(holds(calloc(300, MIB), 300 * MIB, 0));
    child = fork();
    sleep(2);
    if (child == 0) _exit(0);
}
