/* A loop's state, and what each of the files that share it does for loop.c. */
#ifndef LIB_LOOP_STATE_H
#define LIB_LOOP_STATE_H

#include "lib/loop/internal.h"
#include "lib/loop/stall.h"
#include "lib/loop/thread.h"
#include "shm/pool.h"

#include <fyke/executor.h>

#include <assert.h>
#include <sys/epoll.h>

enum { FK__MAX_READY = 512 };

struct fk__poller {
    int fd;
    struct fk__watched *by_fd;
    size_t capacity;
    struct epoll_event ready[FK__MAX_READY];
};

struct fk__inbox {
    _Atomic(fk_task *) newest; /* a stack of tasks from other threads, or a mark */
    fk_watch wakeup;           /* an eventfd */
    int64_t rings_owed;        /* claimed by a submitter and not yet heard */
};

struct fk__residents {
    fk__registration **by_slot;
    uint32_t *vacant; /* a stack of the slots below `used` that hold nobody */
    uint32_t count, used, capacity;
    uint32_t generation;
};

struct fk_loop {
    fk_time now;
    _Atomic(void *) turner; /* the thread that is in a turn, or NULL */
    bool stopped, shutting_down, terminated, manual_clock;
    int io_ratio;
    int spurious_polls;
    fk_time max_stall;
    fk_task tasks, tail_tasks; /* the heads of two rings */

    fk_timer *next_timer; /* the root of a pairing heap */
    fk_timer *repeating;  /* the timer now running, if it is to run again */
    uint64_t timers_started;

    fk__pool *pool;
    size_t heap_charge, channel_memory;
    fk_timer trim;
    fk__loop_extension *guest;
    fk__configs configs;
    fk_executor *executor, *resolver; /* each is made when first needed */
    size_t jobs, holds;
    struct fk__signals *signals;

    atomic_bool shutdown_asked;
    fk_task shutdown;
    fk_time quiet, timeout, last_task, shutdown_deadline;

    fk__lazy_thread thread; /* its `run` is NULL unless the loop has its own */

    struct fk__inbox inbox;
    struct fk__residents residents;
    struct fk__poller poller;
};

static inline fk_time fk__loop_clock(const fk_loop *loop)
{
    return loop->manual_clock ? loop->now : fk_clock_now();
}

/* Relaxed, as it orders nothing: it is there to catch a call from the wrong thread. */
static inline void *fk__loop_turner(const fk_loop *loop)
{
    return atomic_load_explicit(&loop->turner, memory_order_relaxed);
}

static inline void fk__loop_assert_thread(const fk_loop *loop)
{
    assert((fk__loop_turner(loop) == __builtin_thread_pointer() || !fk__loop_turner(loop)) &&
           "other threads reach a loop only through fk_task_submit()");
    (void)loop;
}

/* run.c. Ending leaves the loop with no channel, job, task or thread. */
void *fk__loop_thread(void *arg);
void fk__loop_end(fk_loop *loop);

/* task.c */
void fk__tasks_init(fk_task *ring);
bool fk__tasks_are_waiting(const fk_task *ring);
bool fk__tasks_run_one(fk_task *ring);

/* timer.c */
void fk__timers_run_due(fk_loop *loop);

/* poller.c. Waiting returns how many descriptors are ready, and dispatching how many still were. */
int fk__poller_open(struct fk__poller *poller);
void fk__poller_close(struct fk__poller *poller);
int fk__poller_wait(struct fk__poller *poller, fk_time patience);
int fk__poller_dispatch(struct fk__poller *poller, int count);
void fk__poller_rebuild(struct fk__poller *poller);

/* inbox.c. The loop may block only between a true fk__inbox_sleep() and fk__inbox_wake(). */
int fk__inbox_open(fk_loop *loop);
bool fk__inbox_sleep(struct fk__inbox *inbox);
void fk__inbox_wake(struct fk__inbox *inbox);
void fk__inbox_collect(fk_loop *loop);
void fk__inbox_refuse_more(fk_loop *loop);
void fk__inbox_close(fk_loop *loop);

/* signal.c */
void fk__signals_close(fk_loop *loop);

/* residents.c */
void fk__residents_evict(fk_loop *loop, bool at_once);
void fk__residents_free(struct fk__residents *residents);

#endif
