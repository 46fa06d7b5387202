/* Gigabytes are requested, and hardly touched. */
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    char *sparse = calloc(4, 1L << 30);
    for (long step = 0; step < 250; step++) sparse[step % 50 << 26] = 1, usleep(10000);
}
