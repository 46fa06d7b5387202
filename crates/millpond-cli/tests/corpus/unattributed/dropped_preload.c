/* A child drops the preload, as some launchers do. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    if (count == 1) execle(arguments[0], arguments[0], "work", (char *)0, (char *[]){0});
    memset(malloc(80 << 20), 1, 80 << 20);
    sleep(2);
}
