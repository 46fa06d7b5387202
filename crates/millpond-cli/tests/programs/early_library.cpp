// A library that comes before any preloaded one's constructor, with fork handlers and operators of its own.
#include <pthread.h>

#include <cstdlib>
#include <cstring>

long own_objects;

void *operator new(size_t size) { return own_objects++, static_cast<char *>(malloc(size + 64)) + 64; }

void operator delete(void *object) noexcept {
    if (object) own_objects--, free(static_cast<char *>(object) - 64);
}

void operator delete(void *object, size_t) noexcept { operator delete(object); }

void drop(int *object) { delete object; }

static void allocate_large() { free(memset(malloc(20 << 20), 1, 20 << 20)); }

__attribute__((constructor)) static void start() { pthread_atfork(allocate_large, allocate_large, allocate_large); }
