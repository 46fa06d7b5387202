/* Fills and frees 8 GiB, prints the clock, and exits. The benchmark times the rest. */
#include "report.h"

int main(void) {
    static char *blocks[1024];
    for (int i = 0; i < 1024; i++) write_each_page(blocks[i] = malloc(8 * MIB), 8 * MIB);
    double freeing = now();
    for (int i = 0; i < 1024; i++) free(blocks[i]);
    printf("%.6f %.6f\n", freeing, now());
}
