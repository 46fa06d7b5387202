#define ANY_ALLOCATOR
#include "check.h"

extern volatile long own_objects;
void drop(int *);

CASE(its_handlers_and_operators_work) {
    int *volatile one = new int, *volatile many = new int[5];
    CHECK(own_objects == 2);
    drop(one), delete[] many;
    CHECK(own_objects == 0);
    pid_t child = fork();
    if (child == 0) _exit(0);
    wait_for_success(child);
}
