/* Preloaded into llama.cpp, this loses a kilobyte for each token, as its Metal back end once did. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* llama_batch */
struct batch {
    int tokens;
    void *arrays[6];
};

void *volatile command_buffer;

int llama_decode(void *context, struct batch batch) {
    int (*next)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
    command_buffer = memset(malloc(1024), 1, 1024);
    return next(context, batch);
}
