/* Forked workers read their parent's table, and copy none of it. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int size = 100 << 20;
    volatile char *table = memset(malloc(size), 1, size);
    for (int worker = 0; worker < 4; worker++) {
        if (fork()) continue;
        for (int at = 0; at < size; at += 4096) table[at];
        sleep(2);
        _exit(0);
    }
    while (wait(0) > 0) {}
}
