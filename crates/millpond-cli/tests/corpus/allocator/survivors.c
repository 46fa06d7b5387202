/* One small record outlives each batch of buffers. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    static char *buffers[2000];
    for (int index = 0; index < 2000; index++) {
        buffers[index] = memset(malloc(100000), 1, 100000);
        memset(malloc(600), 1, 600); // blamed
    }
    for (int index = 0; index < 2000; index++) free(buffers[index]);
    sleep(2);
}
