/* Another runtime's pool reports its figures through the C interface. */
#include <dlfcn.h>
#include <millpond.h>
#include <unistd.h>

int main(void) {
    const struct millpond_tracer *tracer = ((millpond_tracer_fn *)dlsym(RTLD_DEFAULT, "millpond_tracer"))(1);
    for (uint64_t waiting = 0; waiting < 100 << 20; waiting += 1 << 20, usleep(10000)) {
        struct millpond_label weights = {"weights", 8 << 20};
        tracer->pool(&(struct millpond_pool){
            .name = "Metal", .budget = 1 << 30, .reserved = weights.live + waiting, .live = weights.live,
            .in_flight = waiting, .backlog = waiting, .label_count = 1, .labels = &weights,
        });
    }
}
