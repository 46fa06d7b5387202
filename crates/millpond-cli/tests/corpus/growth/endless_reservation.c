/* A bump allocator fills a reservation as large as the machine. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
    char *next = mmap(0, sysconf(_SC_PHYS_PAGES) * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0); // blamed
    for (int step = 0; step < 400; step++, next += 1 << 20, usleep(10000)) memset(next, 1, 1 << 20);
}
