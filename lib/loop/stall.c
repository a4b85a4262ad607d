/*
 * Each tick of the clock is a vote for the handler that was running, and a majority vote needs to
 * remember only the leader. So one long call is found, and so are many short ones.
 */
#include "lib/loop/stall.h"

#include "lib/base/code.h"

#include <fyke/log.h>

#include <bsd/string.h>
#include <time.h>

enum { MAX_NAME = 64 };

static _Thread_local struct {
    fk_time limit;
    fk_time began;   /* this callback */
    fk_time counted; /* the votes are in up to here */
    const char *running;
    fk_time lead;
    char leader[MAX_NAME]; /* a copy, as a handler may be gone before its callback ends */
} stall __attribute__((tls_model("initial-exec")));

static fk_time coarse_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return FK_SECONDS(now.tv_sec) + now.tv_nsec;
}

__attribute__((cold, noinline)) static void vote(fk_time now)
{
    const char *name = stall.running ? stall.running : "";
    fk_time votes = now - stall.counted;

    stall.counted = now;
    stall.lead += strncmp(name, stall.leader, MAX_NAME - 1) == 0 ? votes : -votes;
    if (stall.lead < 0) {
        stall.lead = -stall.lead;
        strlcpy(stall.leader, name, MAX_NAME);
    }
}

const char *fk__stall_blame(const char *name)
{
    const char *before = stall.running;
    fk_time now = coarse_now();

    if (now != stall.counted)
        vote(now);
    stall.running = name;
    return before;
}

void fk__stall_start(fk_time limit)
{
    stall.limit = limit;
    stall.began = stall.counted = coarse_now();
    stall.lead = 0;
}

__attribute__((cold, noinline)) static void report(const char *kind, uintptr_t function,
                                                   fk_time now)
{
    long milliseconds = (long)((now - stall.began) / FK_MS(1));
    fk__code_place place;

    vote(now);
    if (stall.leader[0]) {
        fk_log(FK_LOG_WARN, "handler \"%s\" blocked the loop for %ld ms", stall.leader,
               milliseconds);
        return;
    }
    fk__code_locate(&place, function);
    fk_log(FK_LOG_WARN, "a %s blocked the loop for %ld ms; to name it: addr2line -fe %s %s", kind,
           milliseconds, place.file, place.offset);
}

void fk__stall_check(const char *kind, uintptr_t function)
{
    fk_time now = coarse_now();

    if (now - stall.began > stall.limit) {
        report(kind, function, now);
        now = coarse_now();
    }
    stall.began = stall.counted = now;
    stall.lead = 0;
}
