/* A runtime that makes its own system calls. */
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    for (int step = 0; step < 100; step++) {
        long pages = syscall(SYS_mmap, 0L, 1L << 20, 3L, (long)(MAP_PRIVATE | MAP_ANONYMOUS), -1L, 0L);
        memset((char *)pages, 1, 1 << 20);
        usleep(20000);
    }
}
