/* A loop's life: making it, running it, shutting it down and freeing it. */
#include "lib/loop/arena.h"
#include "lib/loop/state.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>

enum { DEFAULT_MEMORY = 1 << 30, DEFAULT_IO_RATIO = 50 };

static void trim_pool(void *pool)
{
    fk__pool_trim(pool);
}

static void evict_gently(void *loop)
{
    fk__residents_evict(loop, false);
}

static void release(fk_loop *loop)
{
    fk_executor_free(loop->executor);
    fk__signals_close(loop);
    fk__inbox_close(loop);
    fk__poller_close(&loop->poller);
    fk__residents_free(&loop->residents);
    free(loop);
}

static int new_loop(fk_loop **out, const fk_loop_options *options)
{
    int io_ratio = options && options->io_ratio ? options->io_ratio : DEFAULT_IO_RATIO;
    if (io_ratio < 1 || io_ratio > 100)
        return -EINVAL;

    fk_loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return -ENOMEM;
    loop->io_ratio = io_ratio;
    loop->evict = (fk_task){ .run = evict_gently, .arg = loop };
    loop->inbox.bell.fd = -1;
    fk__tasks_init(&loop->tasks);
    fk__tasks_init(&loop->tail_tasks);

    int err = fk__poller_open(&loop->poller);
    if (!err)
        err = fk__inbox_open(loop);
    if (err)
        release(loop);
    else
        *out = loop;
    return err;
}

int fk__loop_new_in(fk_loop **out, const fk_loop_options *options, int arena_fd)
{
    fk__pool *pool;
    int err = fk__pool_open(&pool, arena_fd);
    if (err)
        return err;
    err = new_loop(out, options);
    if (err) {
        fk__pool_close(pool);
        return err;
    }

    fk_loop *loop = *out;
    loop->pool = pool;
    loop->trim = (fk_timer){ .run = trim_pool, .arg = pool };
    fk_timer_start_fixed_delay(loop, &loop->trim, FK_SECONDS(1), FK_SECONDS(1));
    return 0;
}

int fk_loop_new(fk_loop **out, const fk_loop_options *options)
{
    int fd;
    int err = fk__arena_create(options && options->memory ? options->memory : DEFAULT_MEMORY, &fd);

    return err ? err : fk__loop_new_in(out, options, fd);
}

fk__arena_header *fk__loop_arena(fk_loop *loop)
{
    return fk__pool_header(loop->pool);
}

int fk__loop_new_manual(fk_loop **out)
{
    int err = new_loop(out, NULL);

    if (!err)
        (*out)->manual_clock = true;
    return err;
}

void fk__loop_advance(fk_loop *loop, fk_time time)
{
    loop->now = fk_time_after(loop->now, time);
    do
        fk_loop_turn(loop, 0);
    while (fk__tasks_are_waiting(&loop->tasks) ||
           (loop->next_timer && loop->next_timer->deadline_ <= loop->now));
}

void fk_loop_stop(fk_loop *loop)
{
    loop->stopped = true;
}

void fk_loop_shutdown(fk_loop *loop, fk_time quiet, fk_time timeout)
{
    if (loop->shutting_down)
        return;
    loop->shutting_down = true;
    loop->quiet = quiet;
    loop->last_task = fk__loop_clock(loop);
    loop->shutdown_deadline = fk_time_after(loop->last_task, timeout);
    fk_task_queue(loop, &loop->evict);
}

/* When the loop will have shut down, if nothing more happens. */
static fk_time shutdown_time(const fk_loop *loop)
{
    if (!loop->shutting_down)
        return FK_NEVER;

    bool busy = loop->residents.count || loop->jobs || fk__tasks_are_waiting(&loop->tasks);
    fk_time quiet_at = busy ? FK_NEVER : fk_time_after(loop->last_task, loop->quiet);
    return quiet_at < loop->shutdown_deadline ? quiet_at : loop->shutdown_deadline;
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
    while (!loop->stopped && !loop->terminated) {
        fk_time end = shutdown_time(loop);
        fk_time patience = end == FK_NEVER ? FK_NEVER : end - fk_clock_now();
        if (patience > 0)
            fk_loop_turn(loop, patience);
        else
            terminate(loop);
    }
    loop->stopped = false;
}

/* Unmapping under blocks that someone still holds would turn a leak into a crash. */
static void close_pool(fk__pool *pool)
{
    size_t leaked = fk__pool_in_use(pool);

    if (leaked)
        fk_log(FK_LOG_ERROR, "leak: %zu bytes of buffers were kept and never dropped", leaked);
    else
        fk__pool_close(pool);
}

void fk_loop_free(fk_loop *loop)
{
    if (!loop)
        return;
    if (!loop->terminated)
        terminate(loop);
    while (loop->jobs)
        fk_loop_turn(loop, FK_NEVER);
    terminate(loop);
    if (loop->pool)
        close_pool(loop->pool);
    release(loop);
}
