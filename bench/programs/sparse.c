/* sparse malloc|calloc: 1,000 scattered writes into 8 GiB. */
#include "report.h"

int main(int, char **arguments) {
    double started = now();
    uint64_t random = 1;
    char *table = strcmp(arguments[1], "calloc") ? malloc(8 * GIB) : calloc(8, GIB);
    for (int i = 0; i < 1000; i++) table[draw(&random) % (8 * GIB)] = 1;
    finish(started, 0);
}
