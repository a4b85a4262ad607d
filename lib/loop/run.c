/* Running a loop, and shutting it down. */
#include "lib/loop/state.h"

#include <errno.h>
#include <sys/param.h>

static _Thread_local const fk_loop *own_loop;

static void evict_gently(void *loop)
{
    fk__residents_evict(loop, false);
}

void fk_loop_stop(fk_loop *loop)
{
    loop->stopped = true;
}

void fk_loop_hold(fk_loop *loop)
{
    loop->holds++;
}

void fk_loop_release(fk_loop *loop)
{
    assert(loop->holds > 0 && "each hold is released once");
    loop->holds--;
}

size_t fk__loop_holds(const fk_loop *loop)
{
    return loop->holds;
}

static void begin_shutdown(void *arg)
{
    fk_loop *loop = arg;

    loop->shutting_down = true;
    loop->last_task = fk__loop_clock(loop);
    loop->shutdown_deadline = fk_time_after(loop->last_task, loop->timeout);
    loop->shutdown = (fk_task){ .run = evict_gently, .arg = loop };
    fk_task_queue(loop, &loop->shutdown);
}

void fk_loop_shutdown(fk_loop *loop, fk_time quiet, fk_time timeout)
{
    if (atomic_exchange(&loop->shutdown_asked, true))
        return;
    loop->quiet = quiet;
    loop->timeout = timeout;
    loop->shutdown = (fk_task){ .run = begin_shutdown, .arg = loop };
    if (!loop->thread.run)
        begin_shutdown(loop);
    else if (fk_task_submit(loop, &loop->shutdown) == -EAGAIN)
        loop->shutdown_asked = false; /* no thread, so nothing to shut down yet */
}

/* When the loop will have shut down, if nothing more happens. */
static fk_time shutdown_time(const fk_loop *loop)
{
    if (!loop->shutting_down)
        return FK_NEVER;

    bool busy = loop->residents.count || loop->jobs || fk__tasks_are_waiting(&loop->tasks);
    fk_time quiet_at = busy ? FK_NEVER : fk_time_after(loop->last_task, loop->quiet);
    return MIN(quiet_at, loop->shutdown_deadline);
}

/* Runs the tasks queued so far, but not for ever those that queue themselves again. */
static void run_accepted_tasks(fk_loop *loop)
{
    fk_task last = { .run = evict_gently, .arg = loop };

    fk_task_queue(loop, &last);
    while (last.next_)
        fk_loop_turn(loop, 0);
}

/* The inbox stays open while jobs are out, because they come back through it. */
static void terminate(fk_loop *loop)
{
    loop->shutting_down = loop->terminated = true;
    fk__residents_evict(loop, true);
    if (!loop->jobs)
        fk__inbox_refuse_more(loop);
    run_accepted_tasks(loop);
}

void fk_loop_run(fk_loop *loop)
{
    assert((!loop->thread.run || own_loop == loop) && "a loop with its own thread runs itself");
    while (!loop->stopped && !loop->terminated) {
        fk__inbox_collect(loop); /* a task that has been accepted breaks the quiet */
        fk_time end = shutdown_time(loop);
        fk_time patience = end == FK_NEVER ? FK_NEVER : end - fk_clock_now();
        if (patience > 0)
            fk_loop_turn(loop, patience);
        else
            terminate(loop);
    }
    loop->stopped = false;
}

static void finish(fk_loop *loop)
{
    if (!loop->terminated)
        terminate(loop);
    while (loop->jobs)
        fk_loop_turn(loop, FK_NEVER);
    terminate(loop);
    while (fk__tasks_are_waiting(&loop->tasks))
        fk_task_cancel(loop->tasks.next_);
}

void *fk__loop_thread(void *arg)
{
    fk_loop *loop = arg;

    own_loop = loop;
    while (!loop->terminated)
        fk_loop_run(loop);
    finish(loop);
    return NULL;
}

void fk__loop_end(fk_loop *loop)
{
    assert(fk__loop_turner(loop) != __builtin_thread_pointer() &&
           "a callback must not free its own loop");
    if (loop->thread.started) {
        fk_loop_shutdown(loop, 0, 0);
        pthread_join(loop->thread.id, NULL);
    } else {
        finish(loop);
    }
}
