/* Workers update a counter in each page of an inherited table. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    int size = 60 << 20;
    char *table = malloc(size); // blamed
    memset(table, 1, size);
    for (int worker = 0; worker < 2; worker++) {
        if (fork()) continue;
        for (int at = 0; at < size; at += 4096) table[at]++;
        sleep(2);
        _exit(0);
    }
    wait(0), wait(0);
}
