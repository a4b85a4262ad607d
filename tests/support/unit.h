/* What every unit test includes: cmocka, with the headers that it needs first. */
#ifndef TESTS_SUPPORT_UNIT_H
#define TESTS_SUPPORT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka 2 deprecates what cmocka 1 has no other name for, and takes the name `stop`. */
#define CMOCKA_DISABLE_DEPRECATION_WARNINGS
#include <cmocka.h>
#undef stop

/* The leak detector is on in every unit test, and a block that is left at exit fails it. */
void forbid_leaks(void);

__attribute__((constructor(101))) static void before_the_library_starts(void)
{
    forbid_leaks();
}

/* A seeded generator (SplitMix64), so that a failing property test fails again. */
static inline uint64_t random_next(uint64_t *seed)
{
    uint64_t bits = *seed += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

static inline size_t random_below(uint64_t *seed, size_t bound)
{
    return (size_t)(random_next(seed) % bound);
}

#endif
