// C++'s operators. With REPLACED, the program has its own basic ones, which the rest must use.
#include <new>

#include "check.h"

static volatile size_t absurd = SIZE_MAX / 2;
static const std::align_val_t WIDE{256};
static int live_replaced;

#ifdef REPLACED
void *operator new(size_t size) {
    char *block = static_cast<char *>(malloc(size + 32));
    if (!block) throw std::bad_alloc();
    return live_replaced++, block + 32;
}

void operator delete(void *object) noexcept {
    if (object) live_replaced--, free(static_cast<char *>(object) - 32);
}
#define REPLACED_PER_BLOCK 1
#else
#define REPLACED_PER_BLOCK 0
#endif

CASE(every_form_pairs_up) {
    for (size_t size : (size_t[]){0, 8, 100, 5000, 3 * MIB}) {
        int before = live_replaced;
        void *plain[] = {operator new(size),   operator new(size),   operator new(size, std::nothrow),
                         operator new[](size), operator new[](size), operator new[](size, std::nothrow)};
        void *wide[] = {operator new(size, WIDE),   operator new(size, WIDE),   operator new(size, WIDE, std::nothrow),
                        operator new[](size, WIDE), operator new[](size, WIDE), operator new[](size, WIDE, std::nothrow)};
        CHECK(live_replaced == before + 6 * REPLACED_PER_BLOCK);
        for (int i = 0; i < 6; i++) {
            CHECK(plain[i] && wide[i] && uintptr_t(plain[i]) % 16 == 0 && uintptr_t(wide[i]) % 256 == 0);
            memset(plain[i], 1, size), memset(wide[i], 1, size);
        }
        operator delete(plain[0]), operator delete(plain[1], size), operator delete(plain[2], std::nothrow);
        operator delete[](plain[3]), operator delete[](plain[4], size), operator delete[](plain[5], std::nothrow);
        operator delete(wide[0], WIDE), operator delete(wide[1], size, WIDE), operator delete(wide[2], WIDE, std::nothrow);
        operator delete[](wide[3], WIDE), operator delete[](wide[4], size, WIDE), operator delete[](wide[5], WIDE, std::nothrow);
        CHECK(live_replaced == before && stats().large < MIB);
    }
}

template <typename Attempt> static bool throws(Attempt attempt) {
    try {
        attempt();
        return false;
    } catch (const std::bad_alloc &) {
        return true;
    }
}

CASE(failure_throws_or_gives_null) {
    CHECK(throws([] { return operator new(absurd); }) && throws([] { return operator new[](absurd); }));
    CHECK(throws([] { return operator new(absurd, WIDE); }) && throws([] { return operator new[](absurd, WIDE); }));
    CHECK(!operator new(absurd, std::nothrow) && !operator new[](absurd, WIDE, std::nothrow));
}

// Run with a limit of 100 MiB.
CASE(the_new_handler_can_make_room) {
    static char *ballast = new char[60 * MIB];
    std::set_new_handler([] { delete[] ballast, ballast = nullptr, std::set_new_handler(nullptr); });
    CHECK(new char[60 * MIB] && !ballast);
    CHECK(throws([] { while (operator new(100)) {} }));
}
