#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *serve(void *result) {
    for (int request = 0; request < 250; request++) {
        memset(malloc(200000), 1, 200000); // blamed
        usleep(10000);
    }
    exit(0);
}

int main(void) {
    pthread_t server;
    pthread_create(&server, NULL, serve, NULL);
    pthread_exit(NULL);
}
