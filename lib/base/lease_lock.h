/*
 * A spin lock for processes that may be stopped or killed while they hold it. The lock expires
 * after FK__LEASE_TIME, and another process may then take it. So two processes may hold it at once,
 * and the guarded data must stay safe to use even then, though it may be inexact.
 */
#ifndef LIB_BASE_LEASE_LOCK_H
#define LIB_BASE_LEASE_LOCK_H

#include <fyke/clock.h>

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

#define FK__LEASE_TIME FK_MS(50)

/* When the current lease began, or 0 if the lock is free. */
typedef _Atomic fk_time fk__lease_lock;

/* Returns the lease, for fk__lease_release(). */
static inline fk_time fk__lease_acquire(fk__lease_lock *lock)
{
    for (;; sched_yield()) {
        fk_time since = *lock;
        fk_time now = fk_clock_now();
        bool is_taken = since && since <= now && since > now - FK__LEASE_TIME;
        if (!is_taken && atomic_compare_exchange_strong(lock, &since, now))
            return now;
    }
}

static inline void fk__lease_release(fk__lease_lock *lock, fk_time lease)
{
    atomic_compare_exchange_strong(lock, &lease, 0);
}

#endif
