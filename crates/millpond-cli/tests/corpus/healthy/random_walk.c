/* Blocks of all sizes are replaced at random. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

int main(void) {
    static char *blocks[5000];
    for (time_t end = time(0) + 4; time(0) < end;) {
        int index = rand() % 5000, size = 16 << rand() % 11;
        free(blocks[index]);
        blocks[index] = memset(malloc(size), 1, size);
    }
}
