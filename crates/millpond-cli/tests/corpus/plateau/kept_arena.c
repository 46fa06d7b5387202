/* A runtime's arena grows for one large input, and is kept. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *arena;
static size_t capacity;

static void infer(size_t size) {
    if (size > capacity) {
        free(arena);
        arena = malloc(capacity = size); // blamed
    }
    memset(arena, 1, size);
}

int main(void) {
    for (int request = 0; request < 300; request++) infer(request == 100 ? 150 << 20 : 1 << 20), usleep(10000);
}
