/*
 * The event loop. One turn polls, calls the watches that are ready, runs tasks, runs due timers and
 * ends with the tail tasks. A loop has a memory pool, which serves its thread during a turn.
 *
 * Only the loop's own thread may call these functions, except where one says otherwise.
 *
 * Tasks, timers and watches are structs that the caller owns, so using them allocates nothing. Set
 * the named fields and zero the rest. One must not move or be freed while the loop has it, which
 * is until it is cancelled or, for a task or a one-shot timer, until its function is called.
 */
#ifndef FYKE_LOOP_H
#define FYKE_LOOP_H

#include <fyke/clock.h>
#include <fyke/message.h>

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fk_loop fk_loop;

typedef struct {
    size_t memory;     /* the pool's budget; 0 is 1 GiB */
    int io_ratio;      /* percent of a busy turn that I/O gets before tasks must yield; 0 is 50 */
    fk_time max_stall; /* a callback that takes longer is logged; 0 is 250 ms */
    bool own_thread;   /* run on a new thread, which the first fk_task_submit() starts */
    uint64_t reserved_[4];
} fk_loop_options;

/*
 * Makes a loop; `options` may be NULL. Returns 0 or -errno. With `own_thread`, do not run it: use
 * fk_task_submit(), fk_loop_shutdown() and fk_loop_free() from outside, and all else from tasks.
 */
int fk_loop_new(fk_loop **out, const fk_loop_options *options);

/*
 * Aborts the channels that are left, runs the queued tasks, waits for executor jobs and frees the
 * loop. Not from its own callbacks. With `own_thread`, a shutdown that was asked for ends first.
 */
void fk_loop_free(fk_loop *loop);

/* Runs turns until fk_loop_stop(), or until a shutdown is complete. */
void fk_loop_run(fk_loop *loop);

/* Runs one turn, waiting at most `timeout` for something to happen. */
void fk_loop_turn(fk_loop *loop, fk_time timeout);

/* Makes fk_loop_run() return after this turn. Everything stays as it is, and can run again. */
void fk_loop_stop(fk_loop *loop);

/*
 * Closes every channel, letting queued output go first. fk_loop_run() returns once they and all
 * executor jobs are gone and no task has run for `quiet`, or after `timeout` whatever is left.
 * Only the first call counts. With `own_thread`, any thread may make it.
 */
void fk_loop_shutdown(fk_loop *loop, fk_time quiet, fk_time timeout);

/*
 * Work that is not a connection: a draining worker goes on, up to its deadline, while its loop has
 * holds. They are counted, so release each one once.
 */
void fk_loop_hold(fk_loop *loop);
void fk_loop_release(fk_loop *loop);

/*
 * How much of the pool's budget is left above its reserve, the last eighth. At 0, finish the work
 * that has begun and start no more. SIZE_MAX for the loop of an embedded channel.
 */
size_t fk_loop_spare_memory(const fk_loop *loop);

/*
 * The loop's one object of this type, such as a cache that its channels share. It is zeroed at
 * first use, and fk_loop_free() drops it once the channels are gone. NULL if memory is short.
 */
void *fk_loop_local(fk_loop *loop, const fk_type *type);

/* The same, with one object for each address in `key`. */
void *fk_loop_local_for(fk_loop *loop, const fk_type *type, const void *key);

/* The time at which this turn's poll returned. */
fk_time fk_loop_now(const fk_loop *loop);

typedef struct fk_task {
    void (*run)(void *arg);
    void *arg;
    struct fk_task *next_, *prev_;
} fk_task;

/* Runs the task soon, after those already queued. Does nothing if it is queued. */
void fk_task_queue(fk_loop *loop, fk_task *task);

/* Runs the task at the end of this turn, before the loop sleeps. Does nothing if it is queued. */
void fk_task_queue_tail(fk_loop *loop, fk_task *task);

/* Cancels a task from fk_task_queue() or fk_task_queue_tail(), if it is queued. */
void fk_task_cancel(fk_task *task);

/*
 * Queues a task that is not queued, from any thread, without a lock. One thread's tasks run in
 * order. Returns 0, and the task will run and cannot be cancelled; -ESHUTDOWN if the loop has shut
 * down; or -EAGAIN if its own thread cannot start.
 */
int fk_task_submit(fk_loop *loop, fk_task *task);

typedef struct fk_timer {
    void (*run)(void *arg);
    void *arg;
    fk_time deadline_, period_;
    uint64_t order_;
    struct fk_timer *child_, *sibling_, *prev_;
} fk_timer;

/*
 * Runs the timer once, no sooner than `delay` from now; timers with one deadline run in the order
 * of their starts. Starting a timer that is pending moves it.
 */
void fk_timer_start(fk_loop *loop, fk_timer *timer, fk_time delay);

/* Runs it after `delay`, then every `period` (above 0) until cancelled; missed runs are made up. */
void fk_timer_start_fixed_rate(fk_loop *loop, fk_timer *timer, fk_time delay, fk_time period);

/* Runs it after `delay`, then `gap` (above 0) after the end of each run, until cancelled. */
void fk_timer_start_fixed_delay(fk_loop *loop, fk_timer *timer, fk_time delay, fk_time gap);

/* Stops the timer if it is pending. A timer may cancel itself, and then be freed. */
void fk_timer_cancel(fk_loop *loop, fk_timer *timer);

/* Whether the timer is waiting to run. */
bool fk_timer_is_pending(const fk_timer *timer);

enum {
    FK_READABLE = 1,
    FK_WRITABLE = 2,
    FK_BROKEN = 4, /* an error or a hang-up: reported with whatever was asked for */
    FK_HANGUP = 8, /* the peer of a socket has ended its output, read or not */
};

/* Level-triggered: `ready` is called in every turn in which the descriptor is ready. */
typedef struct {
    void (*ready)(void *arg, unsigned events);
    void *arg;
    int fd;
    unsigned events_;
} fk_watch;

/*
 * Sets the events to watch for. 0 cancels the watch, and any event already polled for it: do that
 * before closing the descriptor. Returns 0 or -errno; cancelling cannot fail.
 */
int fk_watch_set(fk_loop *loop, fk_watch *watch, unsigned events);

/*
 * Calls `handle` on the loop when the signal arrives, until the loop is freed. The signal is
 * blocked in the calling thread, as it is in all of fyke's threads; a child process inherits that
 * mask. Returns 0 or -errno.
 */
int fk_loop_on_signal(fk_loop *loop, int number, void (*handle)(void *arg, int number), void *arg);

#ifdef __cplusplus
}
#endif

#endif
