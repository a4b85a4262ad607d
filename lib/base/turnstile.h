/*
 * Taking turns, among processes that may be stopped or killed during theirs. A turn that lasts too
 * long is taken away, so what it guards must stay safe, if not exact, with two inside.
 */
#ifndef LIB_BASE_TURNSTILE_H
#define LIB_BASE_TURNSTILE_H

#include <fyke/clock.h>

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

#define FK__LONGEST_TURN FK_MS(50)

/* When the current turn began, or 0. */
typedef _Atomic fk_time fk__turnstile;

/* Returns the ticket to leave with. */
static inline fk_time fk__turnstile_enter(fk__turnstile *turnstile)
{
    for (;; sched_yield()) {
        fk_time since = *turnstile;
        fk_time now = fk_clock_now();
        bool is_taken = since && since <= now && since > now - FK__LONGEST_TURN;
        if (!is_taken && atomic_compare_exchange_strong(turnstile, &since, now))
            return now;
    }
}

static inline void fk__turnstile_leave(fk__turnstile *turnstile, fk_time ticket)
{
    atomic_compare_exchange_strong(turnstile, &ticket, 0);
}

#endif
