/* Marks its steps. It keeps 4 KiB in each of the first 1,500, and 16 KiB in each of the rest. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <millpond.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void load(void) { memset(malloc(4 << 10), 1, 4 << 10); }
static void serve(void) { memset(malloc(16 << 10), 1, 16 << 10); }
static void scratch(void) { free(memset(malloc(1 << 20), 1, 1 << 20)); }

int main(void) {
    millpond_tracer_fn *find = (millpond_tracer_fn *)dlsym(RTLD_DEFAULT, "millpond_tracer");
    const struct millpond_tracer *tracer = find(MILLPOND_TRACER_VERSION);
    if (!fork()) execlp("sleep", "sleep", "1", NULL);
    for (int step = 0; step < 3000; step++) {
        const char *label = step < 1500 ? "<b>loading</b>" : "serving";
        tracer->step(label, strlen(label));
        step < 1500 ? load() : serve();
        scratch();
        usleep(1000);
    }
}
