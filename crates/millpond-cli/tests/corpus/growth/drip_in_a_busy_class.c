/* 100 bytes are lost 1,000 times a second, among millions of blocks of the same size. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

int main(void) {
    static void *recent[4096];
    for (long step = 0; step < 12000; step++) {
        memset(malloc(100), 1, 100); // blamed
        while (clock() < step * (CLOCKS_PER_SEC / 1000))
            for (int index = 0; index < 4096; index++) free(recent[index]), recent[index] = malloc(100);
    }
}
