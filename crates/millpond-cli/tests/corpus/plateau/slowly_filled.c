/* A cache of fixed size, whose pages become resident token by token. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    char *cache = malloc(200 << 20); // blamed
    for (int token = 0; token < 300; token++) memset(cache + token * (256 << 10), 1, 256 << 10), usleep(10000);
}
