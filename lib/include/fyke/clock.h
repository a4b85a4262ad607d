/* Time: instants on the monotonic clock, and durations, both in nanoseconds. */
#ifndef FYKE_CLOCK_H
#define FYKE_CLOCK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int64_t fk_time;

#define FK_MS(n) ((fk_time)(n)*1000000)
#define FK_SECONDS(n) ((fk_time)(n)*1000000000)

/* A delay that never ends. */
#define FK_NEVER INT64_MAX

/* Reads the monotonic clock. On a loop, fk_loop_now() is cheaper. */
fk_time fk_clock_now(void);

/* The instant `delay` after `start`, or FK_NEVER if that overflows. A negative delay is 0. */
static inline fk_time fk_time_after(fk_time start, fk_time delay)
{
    if (delay <= 0)
        return start;
    return delay > FK_NEVER - start ? FK_NEVER : start + delay;
}

#ifdef __cplusplus
}
#endif

#endif
