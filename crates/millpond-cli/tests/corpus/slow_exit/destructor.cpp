// A static cache releases its buffers one by one, and the driver is slow.
#include <cstdlib>
#include <unistd.h>
#include <vector>

struct Cache {
    std::vector<void *> buffers;
    ~Cache() {
        for (void *buffer : buffers) usleep(10000), free(buffer); // blamed
    }
} cache;

int main() {
    for (int index = 0; index < 200; index++) cache.buffers.push_back(calloc(1, 100000));
}
