// A cache that belongs to `main` is destroyed before the exit begins.
#include <cstdlib>
#include <cstring>
#include <unistd.h>
#include <vector>

struct Cache {
    std::vector<void *> buffers;
    ~Cache() {
        for (void *buffer : buffers) usleep(10000), free(buffer);
    }
};

int main() {
    Cache cache;
    for (int index = 0; index < 200; index++)
        cache.buffers.push_back(memset(malloc(200000), 1, 200000)); // blamed
    usleep(300000);
}
