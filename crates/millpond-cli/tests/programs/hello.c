/* Built in the ways that a preload cannot reach. */
#include <stdio.h>
#include <stdlib.h>

#ifdef OWN_MALLOC
static _Alignas(16) char arena[1 << 20], *next = arena;
void *malloc(size_t size) { return (next += (size + 31) / 16 * 16) - (size + 31) / 16 * 16; }
void free(void *block) { (void)block; }
#endif

int main(void) { return puts("hello") < 0; }
