/* A buffer that realloc extends without copying is growth, and no churn. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    char *log = 0;
    for (long size = 10000; size < 25000000; size += 10000, usleep(1000)) {
        log = realloc(log, size); // blamed
        memset(log + size - 10000, 1, 10000);
    }
}
