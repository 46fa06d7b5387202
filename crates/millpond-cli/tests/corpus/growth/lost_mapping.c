/* A mapping for each request, never unmapped. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
    for (int request = 0; request < 600; request++) {
        char *pages = mmap(0, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // blamed
        memset(pages, 1, 65536);
        usleep(5000);
    }
}
