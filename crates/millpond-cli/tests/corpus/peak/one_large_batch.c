/* One request in many is a hundred times the size of the others. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    char *model = memset(malloc(40 << 20), 1, 40 << 20);
    for (int request = 0; request < 250; request++) {
        size_t size = request % 100 == 70 ? 200 << 20 : 16 << 10;
        char *batch = malloc(size); // blamed
        memset(batch, model[0], size);
        free(batch);
        usleep(10000);
    }
}
