/* The monotonic clock. */
#include <fyke/clock.h>

#include <time.h>

fk_time fk_clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return FK_SECONDS(now.tv_sec) + now.tv_nsec;
}
