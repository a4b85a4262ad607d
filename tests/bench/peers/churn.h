/* The allocators' work: replace a random one of 1,000 live blocks, of 256 B, 8 KiB or 64 KiB. */
#ifndef TESTS_BENCH_PEERS_CHURN_H
#define TESTS_BENCH_PEERS_CHURN_H

#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { CHURN_PAIRS = 2000000, CHURN_LIVE = 1000 };

/* Frees what a slot holds, if anything, and returns the slot's new block or NULL. */
typedef char *replace_fn(size_t slot, size_t size);

static inline double seconds_per_pair(replace_fn *replace)
{
    static const size_t sizes[] = { 256, 8192, 65536 };
    static uint64_t random = 1;
    clock_t start = clock();

    for (int i = 0; i < CHURN_PAIRS; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        volatile char *block =
            replace((random >> 40) % CHURN_LIVE, sizes[(random >> 24 & 0xffff) % 3]);
        if (!block)
            errx(1, "out of memory");
        *block = 1;
    }
    return (double)(clock() - start) / CLOCKS_PER_SEC / CHURN_PAIRS;
}

/* Warms up, then prints the CPU seconds of one free and one allocation. */
static inline void churn(replace_fn *replace)
{
    seconds_per_pair(replace);
    printf("%g\n", seconds_per_pair(replace));
}

#endif
