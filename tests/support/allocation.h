/* Making one allocation fail, be it from the heap or from a pool, on any thread. */
#ifndef TESTS_SUPPORT_ALLOCATION_H
#define TESTS_SUPPORT_ALLOCATION_H

#include <stdbool.h>
#include <stddef.h>

/* Fails the `nth` allocation from now, 1 being the next, and no other. 0 fails none. */
void fail_allocation(size_t nth);

/* Whether that failure has happened. */
bool allocation_has_failed(void);

/* While set, fk_loop_spare_memory() gives 0 for any loop, an embedded channel's included. */
extern bool memory_is_short;

/*
 * Runs the scenario with its first allocation failing, then with its second, and so on, until one
 * run gets through untouched. Each run must give back every block and descriptor that it took;
 * the rest of the heap is LeakSanitizer's to check. A pool may get over a failure, so assert that
 * the work succeeded or allocation_has_failed(), and not that it failed.
 */
void fail_each_allocation(void (*scenario)(void *arg), void *arg);

#endif
