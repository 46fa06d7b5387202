/* An exit handler computes for seconds, and calls nothing that the tracer sees. */
#include <stdlib.h>
#include <time.h>

static void check_everything(void) { // blamed
    while (clock() < 2 * CLOCKS_PER_SEC) {}
}

int main(void) { atexit(check_everything); }
