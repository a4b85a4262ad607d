/* Making a loop, and freeing it. */
#include "lib/buffer/trace.h"
#include "lib/loop/arena.h"
#include "lib/loop/state.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>

enum { DEFAULT_MEMORY = 1 << 30, DEFAULT_IO_RATIO = 50, DEFAULT_MAX_STALL_MS = 250 };

static void trim_pool(void *pool)
{
    fk__pool_trim(pool);
}

static void release(fk_loop *loop)
{
    fk_executor_free(loop->executor);
    fk_executor_free(loop->resolver);
    fk__signals_close(loop);
    fk__inbox_close(loop);
    fk__poller_close(&loop->poller);
    fk__residents_free(&loop->residents);
    free(loop);
}

static int new_loop(fk_loop **out, const fk_loop_options *options)
{
    fk_loop_options given = options ? *options : (fk_loop_options){ 0 };
    if (given.io_ratio < 0 || given.io_ratio > 100 || given.max_stall < 0)
        return -EINVAL;

    fk_loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return -ENOMEM;
    loop->io_ratio = given.io_ratio ? given.io_ratio : DEFAULT_IO_RATIO;
    loop->max_stall = given.max_stall ? given.max_stall : FK_MS(DEFAULT_MAX_STALL_MS);
    loop->shutdown_deadline = FK_NEVER;
    loop->thread = (fk__lazy_thread){ .run = given.own_thread ? fk__loop_thread : NULL,
                                      .arg = loop,
                                      .lock = PTHREAD_MUTEX_INITIALIZER };
    loop->inbox.wakeup.fd = -1;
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
    return fk__pool_arena(loop->pool)->header;
}

fk__pool *fk__loop_pool(fk_loop *loop)
{
    return loop->pool;
}

fk__loop_extension **fk__loop_extension_of(fk_loop *loop)
{
    return &loop->guest;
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

/* Unmapping under blocks that someone still holds would turn a leak into a crash. */
static void close_pool(fk__pool *pool)
{
    size_t leaked = fk__pool_in_use(pool);

    if (!leaked) {
        fk__pool_close(pool);
        return;
    }
    fk_log(FK_LOG_ERROR, "leak: %zu bytes of buffers were kept and never dropped%s", leaked,
           fk__tracing ? "" : "; FYKE_TRACE_LEAKS=1 shows where");
    fk__trace_report(pool);
}

void fk_loop_free(fk_loop *loop)
{
    if (!loop)
        return;
    fk__loop_end(loop);
    if (loop->guest)
        loop->guest->close(loop->guest);
    if (loop->pool)
        close_pool(loop->pool);
    release(loop);
}

fk__configs *fk__loop_configs(fk_loop *loop)
{
    return &loop->configs;
}

size_t *fk__loop_heap_charge(fk_loop *loop)
{
    return &loop->heap_charge;
}

size_t *fk__loop_channel_memory(fk_loop *loop)
{
    return &loop->channel_memory;
}

size_t fk_loop_spare_memory(const fk_loop *loop)
{
    if (!loop->pool)
        return SIZE_MAX;

    size_t spare = fk__pool_spare(loop->pool);
    size_t heap = loop->heap_charge + loop->channel_memory;
    return spare > heap ? spare - heap : 0;
}
