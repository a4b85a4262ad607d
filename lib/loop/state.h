/* struct fk_loop, and what this folder's files share. Other folders use internal.h. */
#ifndef LIB_LOOP_STATE_H
#define LIB_LOOP_STATE_H

#include "lib/loop/internal.h"
#include "lib/loop/stall.h"
#include "shm/pool.h"

#include <fyke/executor.h>

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>

enum { FK__MAX_READY = 512 };

struct fk__poller {
    int fd;
    struct fk__watched *by_fd;
    size_t capacity;
    struct epoll_event ready[FK__MAX_READY];
};

struct fk__submit_queue {
    _Atomic(fk_task *) newest; /* a stack of tasks, or a sentinel: see task.c */
    fk_watch wakeup;           /* an eventfd */
    int64_t unread_wakeups;    /* written to it, or about to be, and not yet read */
};

struct fk__registry {
    fk__registration **by_slot;
    uint32_t *free_slots; /* a stack of the empty slots below `used` */
    uint32_t count, used, capacity;
    uint32_t generation;
};

/* The thread of a loop with `own_thread`. The first submitted task starts it. */
struct fk__loop_thread {
    void *(*run)(void *loop); /* NULL if the loop has no thread of its own */
    pthread_mutex_t lock;
    atomic_bool started;
    pthread_t id;
};

/* It only moves forward. */
enum fk__loop_state {
    FK__LOOP_RUNNING,
    FK__LOOP_SHUTTING_DOWN, /* channels are closing, and new ones are refused */
    FK__LOOP_TERMINATED,    /* channels have been aborted, and new jobs are refused */
};

struct fk_loop {
    fk_time now;
    _Atomic(void *) running_thread; /* the thread that is in a turn, or NULL */
    enum fk__loop_state state;
    bool stopped; /* fk_loop_run() is to return after this turn */
    bool manual_clock;
    int io_ratio;
    int spurious_polls;
    fk_time max_stall;
    fk_task tasks, tail_tasks; /* the heads of two circular lists */

    fk_timer *next_timer; /* the root of a pairing heap */
    fk_timer *repeating;  /* the timer now running, if it is to run again */
    uint64_t timers_started;

    fk__pool *pool;
    size_t heap_charge, channel_memory;
    fk_timer trim;
    fk__loop_extension *extension;
    const fk__poll_hook *poll_hook;
    fk__configs configs;
    struct fk__cork *cork;
    struct fk__local *locals;
    fk_executor *executor, *resolver; /* each is made when first needed */
    size_t jobs, holds;
    struct fk__signals *signals;

    atomic_bool shutdown_requested;
    fk_task shutdown;
    fk_time quiet, timeout, last_task, shutdown_deadline;

    struct fk__loop_thread thread;

    struct fk__submit_queue submitted;
    struct fk__registry registry;
    struct io_uring *ring; /* or NULL: see sender.h */
    struct fk__poller poller;
};

static inline fk_time fk__loop_clock(const fk_loop *loop)
{
    return loop->manual_clock ? loop->now : fk_clock_now();
}

/* The load is relaxed, since it only serves to catch a call from the wrong thread. */
static inline void *fk__loop_running_thread(const fk_loop *loop)
{
    return atomic_load_explicit(&loop->running_thread, memory_order_relaxed);
}

static inline void fk__loop_assert_thread(const fk_loop *loop)
{
    assert((fk__loop_running_thread(loop) == __builtin_thread_pointer() ||
            !fk__loop_running_thread(loop)) &&
           "other threads reach a loop only through fk_task_submit()");
    (void)loop;
}

/* task.c: queues of tasks. */
void fk__tasks_init(fk_task *list);
bool fk__tasks_run_one(fk_task *list);

static inline bool fk__tasks_are_waiting(const fk_task *list)
{
    return list->next_ != list;
}

/* task.c: tasks from other threads. Block only if sleep() is true, and then call wake(). */
int fk__submit_queue_open(fk_loop *loop);
bool fk__submit_queue_sleep(struct fk__submit_queue *queue);
void fk__submit_queue_wake(struct fk__submit_queue *queue);
void fk__submit_queue_collect(fk_loop *loop);
void fk__submit_queue_shut_down(fk_loop *loop);
void fk__submit_queue_close(fk_loop *loop);

/* task.c: starts a thread that blocks all signals but faults. Returns 0 or -errno. */
int fk__thread_spawn(pthread_t *out, void *(*run)(void *arg), void *arg);

/* timer.c */
void fk__timers_run_due(fk_loop *loop);

/* poller.c. Waiting returns the number of events, and dispatching how many still had a watch. */
int fk__poller_open(struct fk__poller *poller);
void fk__poller_close(struct fk__poller *poller);
int fk__poller_wait(struct fk__poller *poller, fk_time timeout);
int fk__poller_dispatch(struct fk__poller *poller, int count);
void fk__poller_rebuild(struct fk__poller *poller);
void fk__signals_close(fk_loop *loop);

#endif
