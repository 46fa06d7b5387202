/* A library's function loses a buffer on each call. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int decode(int frame) {
    char *header = malloc(200), *scratch = malloc(300000);
    char *table = malloc(3000); // blamed
    memset(header, frame, 200), memset(scratch, frame, 300000), memset(table, frame, 3000);
    int sum = header[9] + scratch[9] + table[9];
    free(header), free(scratch);
    return sum;
}

int main(void) {
    for (int frame = 0; frame < 2500; frame++) decode(frame), usleep(1000);
}
