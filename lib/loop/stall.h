/*
 * Logs a callback that blocks its loop, and names the handler that did it. It reads the kernel's
 * coarse clock, which needs no system call on any hardware.
 */
#ifndef LIB_LOOP_STALL_H
#define LIB_LOOP_STALL_H

#include <fyke/clock.h>

#include <stdbool.h>

/*
 * A handler and what it was called for, or 0 for none. It is one word, so that noting it costs one
 * store: the address of the handler's name times four, which leaves five bits for the event.
 */
typedef uint64_t fk__stall_call;

enum { FK__STALL_EVENTS = 32 };

static inline fk__stall_call fk__stall_call_of(const char *const *name, unsigned event)
{
    return (uint64_t)(uintptr_t)name * (FK__STALL_EVENTS / sizeof *name) + event;
}

/*
 * Charges this thread's time to the call's handler from now on. Returns the call that was being
 * charged: pass that when the handler returns.
 */
fk__stall_call fk__stall_set_handler(fk__stall_call call);

/*
 * Whether this thread is in a handler. If so, stores its name, which may be NULL, and the event.
 * A signal handler may call it.
 */
bool fk__stall_running(const char **name, unsigned *event);

/* After a poll: starts timing callbacks, of which each may take `limit`. */
void fk__stall_start(fk_time limit);

/*
 * Logs the callback that has just run if it exceeded the limit. `kind` is "task", "timer" or
 * "watch".
 */
void fk__stall_check(const char *kind, uintptr_t function);

#endif
