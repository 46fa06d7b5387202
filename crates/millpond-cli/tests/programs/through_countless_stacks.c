/* One line leaks, and is never reached by the same way twice. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void descend(unsigned path, int depth) {
    if (depth == 0) {
        memset(malloc(12000), 1, 12000);
    } else if (path & 1) {
        descend(path >> 1, depth - 1);
        __asm__ volatile("nop");
    } else {
        descend(path >> 1, depth - 1);
        __asm__ volatile("nop; nop");
    }
}

int main(void) {
    for (unsigned path = 0; path < 40000; path++) {
        descend(path, 16);
        if (path % 10 == 0) usleep(1000);
    }
}
