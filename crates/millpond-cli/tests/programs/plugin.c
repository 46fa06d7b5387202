/* A library for dlopen, whose thread-local block the loader allocates and frees. */
#include <stdlib.h>
#include <string.h>

static __thread char scratch[12 << 20];

void *allocate(size_t size) { return malloc(size); }

void *use_thread_local(void *result) {
    memset(scratch, 1, sizeof scratch);
    return result;
}
