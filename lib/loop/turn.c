/* One turn of the loop, phase by phase. */
#include "lib/buffer/block.h"
#include "lib/loop/state.h"

#include <fyke/log.h>

#include <assert.h>
#include <sys/param.h>

enum { TASKS_PER_CLOCK_READ = 64, MAX_SPURIOUS_POLLS = 512 };

fk_time fk_loop_now(const fk_loop *loop)
{
    return fk__loop_turner(loop) ? loop->now : fk__loop_clock(loop);
}

static fk_time time_to_spare(const fk_loop *loop, fk_time patience)
{
    if (fk__tasks_are_waiting(&loop->tasks) || fk__tasks_are_waiting(&loop->tail_tasks))
        return 0;
    if (!loop->next_timer || loop->manual_clock)
        return patience;

    fk_time until_timer = loop->next_timer->deadline_ - fk_clock_now();
    return MIN(until_timer, patience);
}

static int poll_descriptors(fk_loop *loop, fk_time patience)
{
    fk_time spare = time_to_spare(loop, patience);
    bool asleep = spare > 0 && fk__inbox_sleep(&loop->inbox);
    int ready = fk__poller_wait(&loop->poller, asleep ? spare : 0);

    if (asleep)
        fk__inbox_wake(&loop->inbox);
    loop->now = fk__loop_clock(loop);
    fk__stall_start(loop->max_stall);
    return ready;
}

static void dispatch(fk_loop *loop, int ready)
{
    bool spurious = ready > 0 && fk__poller_dispatch(&loop->poller, ready) == 0;

    loop->spurious_polls = spurious ? loop->spurious_polls + 1 : 0;
    if (loop->spurious_polls == MAX_SPURIOUS_POLLS) {
        fk_log(FK_LOG_WARN, "rebuilding the poller: was a descriptor closed while watched?");
        fk__poller_rebuild(&loop->poller);
        loop->spurious_polls = 0;
    }
}

/* When tasks have had their share, given how long this turn's I/O took. */
static fk_time task_deadline(const fk_loop *loop, bool did_io)
{
    if (loop->io_ratio == 100)
        return FK_NEVER;
    if (!did_io)
        return loop->now;

    fk_time now = fk__loop_clock(loop);
    return now + (now - loop->now) * (100 - loop->io_ratio) / loop->io_ratio;
}

static bool must_yield(const fk_loop *loop, fk_time deadline)
{
    fk_time now = fk__loop_clock(loop);

    return now >= deadline || now >= loop->shutdown_deadline || loop->terminated;
}

static void run_tasks(fk_loop *loop, bool did_io)
{
    fk__inbox_collect(loop);
    if (!fk__tasks_are_waiting(&loop->tasks))
        return;

    fk_time deadline = task_deadline(loop, did_io);
    for (size_t count = 1; fk__tasks_run_one(&loop->tasks); count++)
        if (count % TASKS_PER_CLOCK_READ == 0 && must_yield(loop, deadline))
            break;
    if (loop->shutting_down)
        loop->last_task = fk__loop_clock(loop);
}

void fk_loop_turn(fk_loop *loop, fk_time patience)
{
    assert(!fk__loop_turner(loop) && "a loop takes one turn at a time: a callback must not run it");
    fk__pool *outer_pool = fk__block_use_pool(loop->pool);
    atomic_store_explicit(&loop->turner, __builtin_thread_pointer(), memory_order_relaxed);

    int ready = poll_descriptors(loop, patience);
    dispatch(loop, ready);
    run_tasks(loop, ready > 0);
    fk__timers_run_due(loop);
    while (fk__tasks_run_one(&loop->tail_tasks))
        continue;

    atomic_store_explicit(&loop->turner, NULL, memory_order_relaxed);
    fk__block_use_pool(outer_pool);
}
