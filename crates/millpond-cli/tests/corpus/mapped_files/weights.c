/* Weights are mapped, and read on every step. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
    int file = open("weights", O_RDWR | O_CREAT, 0600), size = 100 << 20;
    if (ftruncate(file, size)) return 1;
    volatile char *weights = mmap(0, size, PROT_READ, MAP_PRIVATE, file, 0); // blamed
    for (int step = 0; step < 100; step++, usleep(10000))
        for (int at = 0; at < size; at += 4096) weights[at];
}
