/* A ring that two processes share is counted once. */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int file = memfd_create("ring", 0), size = 80 << 20;
    if (ftruncate(file, size)) return 1;
    char *ring = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0); // blamed
    fork();
    memset(ring, 1, size);
    sleep(2);
    wait(0);
}
