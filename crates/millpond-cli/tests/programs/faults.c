/* A hostile system and a careless program. They run on any allocator, which may refuse any request. */
#define ANY_ALLOCATOR
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>

#define PAGE ((size_t)getpagesize())

/* Blocks of 16 bytes to `16 << orders`, all checked. It says how many requests were granted. */
static size_t work(uint64_t random, int steps, int orders) {
    struct { char *start; size_t size; } blocks[12] = {};
    size_t granted = 0;
    for (int step = 0; step < steps + 12; step++) {
        size_t slot = step < steps ? draw(&random) % 12 : (size_t)(step - steps), old = blocks[slot].size;
        size_t size = (8 + draw(&random) % 8) << (1 + draw(&random) % orders), way = draw(&random) % 4;
        char *start = blocks[slot].start;
        CHECK(holds(start, old, slot + 1));
        if (way == 0 && step < steps) {
            if (!(start = realloc(start, size))) continue;
            CHECK(holds(start, old < size ? old : size, slot + 1));
        } else {
            free(start);
            start = step >= steps ? NULL : way == 1 ? calloc(size, 1) : way == 2 ? memalign(256, size) : malloc(size);
            CHECK(!start || way != 1 || holds(start, size, 0));
        }
        blocks[slot].start = start, blocks[slot].size = start ? size : 0;
        if (start) memset(start, slot + 1, size), granted++;
    }
    return granted;
}

static void *work_on_thread(void *orders) { return (void *)work((uint64_t)pthread_self(), 80, (size_t)orders); }

/* With a thread and a child, if those can be had. */
CASE(some_of_everything) {
    pthread_t thread;
    int has_thread = !pthread_create(&thread, NULL, work_on_thread, (void *)18);
    work(1, 60, 20);
    pid_t child = fork();
    work(2, 20, 20);
    if (child == 0) exit(0);
    if (has_thread) pthread_join(thread, NULL);
    if (child > 0) wait_for_success(child);
    malloc_trim(0);
}

static void forbid(int call) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps}));
}

CASE(any_system_call_may_be_forbidden) {
    int calls[] = {SYS_mmap, SYS_munmap, SYS_mremap, SYS_madvise, SYS_mincore, SYS_mprotect, SYS_openat, SYS_read,
        SYS_pread64, SYS_close, SYS_close_range, SYS_clone, SYS_clone3, SYS_prctl, SYS_prlimit64, SYS_getrandom,
        SYS_sysinfo, SYS_rt_sigprocmask, SYS_nanosleep, SYS_clock_nanosleep, SYS_socket, SYS_connect, SYS_setsockopt,
        SYS_getsockopt, SYS_sendmsg, SYS_memfd_create, SYS_ftruncate, SYS_fcntl, SYS_process_vm_readv};
    for (size_t index = 0; index < COUNT(calls); index++) {
        pid_t child = fork();
        if (child == 0) alarm(60), forbid(calls[index]), case_some_of_everything(), exit(0);
        wait_for_success(child);
    }
}

CASE(addresses_run_out) {
    int kinds[] = {RLIMIT_AS, RLIMIT_DATA};
    for (size_t index = 0; index < 8; index++) {
        pid_t child = fork();
        if (child == 0) {
            rlim_t most = status(index % 2 ? "VmData:" : "VmSize:") * KIB + (index / 2 * index / 2 * 10 + 1) * MIB;
            CHECK(!setrlimit(kinds[index % 2], &(struct rlimit){most, most}));
            case_some_of_everything();
            CHECK(work(3, 100, 8) > 90);
            exit(0);
        }
        wait_for_success(child);
    }
}

CASE(mappings_run_out) {
    char *last[64];
    work(1, 100, 21);
    for (size_t count = 0; count < 2000000; count++) {
        char *page = mmap(NULL, PAGE, count % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == MAP_FAILED) break;
        last[count % COUNT(last)] = page;
    }
    for (size_t index = 0; index < COUNT(last); index++) munmap(last[index], PAGE), work(index, 15, 21);
    CHECK(work(1, 100, 18) > 90);
}

static void fork_in_handler(int signal) {
    int saved = errno;
    pid_t child = _Fork();
    if (child == 0) _exit(0);
    wait_for_success(child);
    errno = saved;
}

CASE(signals_and_forks_interrupt_allocations) {
    pthread_t thread;
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = fork_in_handler}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
    CHECK(!pthread_create(&thread, NULL, work_on_thread, (void *)19));
    CHECK(work(1, 3000, 17) == 3000 && !pthread_join(thread, NULL));
}

/* No fork handler runs, so the child has the memory of the parent's threads and none of them. */
CASE(the_child_of_a_raw_clone_may_fork_and_exit) {
    for (int round = 0; round < 5; round++) {
        free(filled(40 * MIB, 1));
        usleep(25000);
        pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
        if (child == 0) {
            alarm(60);
            if ((child = fork())) wait_for_success(child);
            exit(0);
        }
        wait_for_success(child);
    }
}

static void leave(int signal) { _exit(0); }

CASE(a_handler_may_exit_in_the_middle) {
    for (int round = 0; round < 60; round++) {
        pid_t child = fork();
        if (child == 0) {
            signal(SIGALRM, leave), ualarm(2000 + round * 37, 0);
            for (size_t size = 0;; size += 70001) free(malloc(size % (9 * MIB)));
        }
        wait_for_success(child);
    }
}

static pthread_barrier_t all_there;

static void *work_together(void *orders) {
    pthread_barrier_wait(&all_there);
    return work_on_thread(orders);
}

CASE(five_hundred_threads_come_and_go) {
    pthread_t all[500];
    pthread_barrier_init(&all_there, NULL, COUNT(all));
    for (int round = 0; round < 3; round++) {
        void *granted;
        for (size_t i = 0; i < COUNT(all); i++) CHECK(!pthread_create(&all[i], NULL, work_together, (void *)15));
        for (size_t i = 0; i < COUNT(all); i++) CHECK(!pthread_join(all[i], &granted) && granted == (void *)80);
    }
}

CASE(every_descriptor_is_closed_and_reused) {
    work(1, 100, 21);
    closefrom(0);
    for (int index = 0; index < 20; index++) CHECK(memfd_create("own", 0) == index);
    case_some_of_everything();
    struct stat about;
    for (int index = 0; index < 20; index++) CHECK(!fstat(index, &about) && (about.st_size == 0 || index == 2));
    CHECK(dup(0) == 20);
}

/* glibc unmaps such a block, so programs get away with leaving it changed. */
CASE(freed_blocks_lose_their_protection_locks_and_advice) {
    mallopt(M_MMAP_THRESHOLD, 64 * KIB);
    for (size_t round = 0; round < 36; round++) {
        size_t size = (size_t[]){200 * KIB, 3 * MIB, 20 * MIB}[round / 6 % 3];
        char *block = filled(size, 1), *page = (char *)((size_t)(block + size / 2) / PAGE * PAGE);
        switch (round % 6) {
            case 0: CHECK(!mprotect(page, PAGE, PROT_NONE)); break;
            case 1: CHECK(!mprotect(page, 4 * PAGE, PROT_READ)); break;
            case 2: CHECK(!madvise(page, PAGE, MADV_DONTFORK)); break;
            case 3: CHECK(!madvise(page, PAGE, MADV_WIPEONFORK)); break;
            case 4: CHECK(!mlock(page + 5, PAGE)); break;
            case 5: CHECK(!mlock2(page, PAGE, MLOCK_ONFAULT)); break;
        }
        if (round >= 18 && round % 6) CHECK((block = realloc(block, 3 * size)) && holds(block, size, 1));
        free(block);
        char *again[] = {filled(size, 2), filled(size, 2), filled(3 * size, 2)};
        pid_t child = fork();
        for (size_t index = 0; index < COUNT(again); index++) {
            CHECK(holds(again[index], size, 2));
            free(again[index]);
        }
        if (child == 0) _exit(0);
        wait_for_success(child);
        CHECK(status("VmLck:") == 0);
    }
}

static void *freed_at_exit;

static void free_late(void) { free(freed_at_exit); }

static void exit_in_handler(int signal) { usleep(15000), exit(0); }

/* It is not allowed, and common. */
CASE(a_handler_may_call_exit) {
    for (int round = 0; round < 40; round++) {
        pid_t child = fork();
        if (child == 0) {
            freed_at_exit = malloc(MIB), atexit(free_late), free(filled(12 * MIB, 1));
            signal(SIGALRM, exit_in_handler), ualarm(3000 + round * 37, 0);
            for (;;) free(malloc(MIB));
        }
        wait_for_success(child);
    }
}
