/*
 * Logs a callback that blocks its loop, and names the handler that did it. It reads the kernel's
 * coarse clock, which needs no system call on any hardware.
 */
#ifndef LIB_LOOP_STALL_H
#define LIB_LOOP_STALL_H

#include <fyke/clock.h>

/*
 * Charges this thread's time to the named handler from now on, or to none if it is NULL. Returns
 * the name that was being charged: pass that when the handler returns.
 */
const char *fk__stall_set_handler(const char *name);

/* After a poll: starts timing callbacks, of which each may take `limit`. */
void fk__stall_start(fk_time limit);

/*
 * Logs the callback that has just run if it exceeded the limit. `kind` is "task", "timer" or
 * "watch".
 */
void fk__stall_check(const char *kind, uintptr_t function);

#endif
