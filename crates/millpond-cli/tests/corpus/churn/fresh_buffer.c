/* Each step's buffer is too large for glibc to keep, so every page is faulted in again. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

int main(void) {
    for (time_t end = time(0) + 3; time(0) < end;) {
        char *frame = malloc(40 << 20); // blamed
        memset(frame, 1, 40 << 20);
        free(frame);
    }
}
