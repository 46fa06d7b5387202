/* A thread is started for each request, and none ends. */
#include <pthread.h>
#include <unistd.h>

static void *serve(void *request) { return pause(), request; }

int main(void) {
    pthread_t thread;
    for (int request = 0; request < 1200; request++, usleep(2000))
        pthread_create(&thread, 0, serve, 0); // blamed
}
