/*
 * The stall detector. It times each callback, and finds the handler that used most of that time by
 * the Boyer-Moore majority algorithm. Time spent in the suspect adds to a margin, and time spent
 * elsewhere subtracts from it. When the margin is used up, the running handler becomes the suspect.
 * This finds one long call, and also many short ones, in constant memory.
 */
#include "lib/loop/stall.h"

#include "lib/base/symbolize.h"

#include <fyke/log.h>

#include <bsd/string.h>
#include <time.h>

enum { MAX_NAME = 64 };

static _Thread_local struct {
    fk_time limit;
    fk_time began;         /* when the current callback began */
    fk_time charged_until; /* time up to here is in `margin` */
    fk__stall_call running;
    fk_time margin;
    struct timespec reading; /* on the stack, it would cost every caller a stack protector */
    char suspect[MAX_NAME];  /* a copy, as a handler may be gone before its callback ends */
} stall __attribute__((tls_model("initial-exec")));

static fk_time coarse_now(void)
{
    clock_gettime(CLOCK_MONOTONIC_COARSE, &stall.reading);
    return FK_SECONDS(stall.reading.tv_sec) + stall.reading.tv_nsec;
}

bool fk__stall_running(const char **name, unsigned *event)
{
    uintptr_t address = (uintptr_t)(stall.running / FK__STALL_EVENTS * sizeof *name);

    *name = address ? *(const char *const *)address : NULL; // NOLINT(performance-no-int-to-ptr)
    *event = stall.running % FK__STALL_EVENTS;
    return address != 0;
}

__attribute__((cold, noinline)) static void charge_elapsed(fk_time now)
{
    const char *name;
    fk_time elapsed = now - stall.charged_until;

    if (!fk__stall_running(&name, &(unsigned){ 0 }) || !name)
        name = "";
    stall.charged_until = now;
    stall.margin += strncmp(name, stall.suspect, MAX_NAME - 1) == 0 ? elapsed : -elapsed;
    if (stall.margin < 0) {
        stall.margin = -stall.margin;
        strlcpy(stall.suspect, name, MAX_NAME);
    }
}

/*
 * Without the hint, whether gcc's link inlines this depends on what else the program has. clang
 * warns of the hint, and has no use for it.
 */
#ifdef __clang__
#define LINK_INLINE
#else
#define LINK_INLINE inline
#endif

LINK_INLINE fk__stall_call fk__stall_set_handler(fk__stall_call call)
{
    fk__stall_call before = stall.running;
    fk_time now = coarse_now();

    if (now != stall.charged_until)
        charge_elapsed(now);
    stall.running = call;
    return before;
}

void fk__stall_start(fk_time limit)
{
    stall.limit = limit;
    stall.began = stall.charged_until = coarse_now();
    stall.margin = 0;
}

__attribute__((cold, noinline)) static void report(const char *kind, uintptr_t function,
                                                   fk_time now)
{
    long milliseconds = (long)((now - stall.began) / FK_MS(1));
    fk__code_location location;

    charge_elapsed(now);
    if (stall.suspect[0]) {
        fk_log(FK_LOG_WARN, "handler \"%s\" blocked the loop for %ld ms", stall.suspect,
               milliseconds);
        return;
    }
    fk__code_locate(&location, function);
    fk_log(FK_LOG_WARN, "a %s blocked the loop for %ld ms; to name it: addr2line -fe %s %s", kind,
           milliseconds, location.file, location.offset);
}

void fk__stall_check(const char *kind, uintptr_t function)
{
    fk_time now = coarse_now();

    if (now - stall.began > stall.limit) {
        report(kind, function, now);
        now = coarse_now();
    }
    stall.began = stall.charged_until = now;
    stall.margin = 0;
}
