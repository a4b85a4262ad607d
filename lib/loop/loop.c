/*
 * The event loop, in four parts: the registry of its channels, one turn, running and shutting down,
 * and creating and freeing it. fk_loop_turn() lists the phases of a turn.
 */
#include "lib/buffer/block.h"
#include "lib/buffer/trace.h"
#include "lib/loop/sender.h"
#include "lib/loop/state.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/param.h>

enum { DEFAULT_MEMORY = 1 << 30, DEFAULT_IO_RATIO = 50, DEFAULT_MAX_STALL_MS = 250 };
enum { TASKS_PER_CLOCK_READ = 64, MAX_SPURIOUS_POLLS = 512 };

/* On the thread of a loop with `own_thread`: that loop. */
static _Thread_local const fk_loop *own_loop;

static int grow_registry(struct fk__registry *registry)
{
    uint32_t capacity = registry->capacity ? 2 * registry->capacity : 64;

    fk__registration **by_slot = reallocarray(registry->by_slot, capacity, sizeof *by_slot);
    if (!by_slot)
        return -ENOMEM;
    registry->by_slot = by_slot;

    uint32_t *free_slots = reallocarray(registry->free_slots, capacity, sizeof *free_slots);
    if (!free_slots)
        return -ENOMEM;
    registry->free_slots = free_slots;
    registry->capacity = capacity;
    return 0;
}

int fk__loop_register(fk_loop *loop, fk__registration *entry)
{
    struct fk__registry *registry = &loop->registry;
    uint32_t free_count = registry->used - registry->count;

    if (loop->state != FK__LOOP_RUNNING)
        return -ESHUTDOWN;
    if (registry->count == registry->capacity && grow_registry(registry) < 0)
        return -ENOMEM;
    entry->slot = free_count ? registry->free_slots[free_count - 1] : registry->used++;
    registry->by_slot[entry->slot] = entry;
    registry->count++;
    return 0;
}

void fk__loop_unregister(fk_loop *loop, fk__registration *entry)
{
    struct fk__registry *registry = &loop->registry;

    registry->by_slot[entry->slot] = NULL;
    registry->free_slots[registry->used - registry->count] = entry->slot;
    registry->count--;
}

uint32_t fk__loop_registry_size(const fk_loop *loop)
{
    return loop->registry.used;
}

fk__registration *fk__loop_registered_at(const fk_loop *loop, uint32_t slot)
{
    return slot < loop->registry.used ? loop->registry.by_slot[slot] : NULL;
}

uint32_t fk__loop_new_generation(fk_loop *loop)
{
    if (++loop->registry.generation == 0)
        loop->registry.generation = 1;
    return loop->registry.generation;
}

static void close_registered(fk_loop *loop, bool at_once)
{
    for (uint32_t slot = 0; slot < loop->registry.used; slot++) {
        fk__registration *entry = loop->registry.by_slot[slot];
        if (entry)
            entry->on_shutdown(entry, at_once);
    }
}

/* An offloaded decoder asks from its own thread, while a turn may be setting `now`. */
fk_time fk_loop_now(const fk_loop *loop)
{
    bool is_in_turn = fk__loop_running_thread(loop) == __builtin_thread_pointer();

    return is_in_turn ? loop->now : fk__loop_clock(loop);
}

static fk_time poll_timeout(const fk_loop *loop, fk_time timeout)
{
    if (fk__tasks_are_waiting(&loop->tasks) || fk__tasks_are_waiting(&loop->tail_tasks))
        return 0;
    if (!loop->next_timer || loop->manual_clock)
        return timeout;

    fk_time until_timer = loop->next_timer->deadline_ - fk_clock_now();
    return MIN(until_timer, timeout);
}

static int poll_descriptors(fk_loop *loop, fk_time timeout)
{
    fk_time wait = poll_timeout(loop, timeout);
    const fk__poll_hook *hook = loop->poll_hook;
    bool asleep = wait > 0 && (!hook || hook->may_sleep(hook->arg)) &&
                  fk__submit_queue_sleep(&loop->submitted);
    int ready = fk__poller_wait(&loop->poller, asleep ? wait : 0);

    if (asleep)
        fk__submit_queue_wake(&loop->submitted);
    if (hook)
        hook->after_poll(hook->arg);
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

/* When tasks must yield, given io_ratio and the time that this turn spent on I/O. */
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

    return now >= deadline || now >= loop->shutdown_deadline || loop->state == FK__LOOP_TERMINATED;
}

static void run_tasks(fk_loop *loop, bool did_io)
{
    fk__submit_queue_collect(loop);
    if (!fk__tasks_are_waiting(&loop->tasks))
        return;

    fk_time deadline = task_deadline(loop, did_io);
    for (size_t count = 1; fk__tasks_run_one(&loop->tasks); count++)
        if (count % TASKS_PER_CLOCK_READ == 0 && must_yield(loop, deadline))
            break;
    if (loop->state != FK__LOOP_RUNNING)
        loop->last_task = fk__loop_clock(loop);
}

void fk_loop_turn(fk_loop *loop, fk_time timeout)
{
    assert(!fk__loop_running_thread(loop) &&
           "a loop takes one turn at a time: a callback must not run it");
    fk__pool *outer_pool = fk__block_use_pool(loop->pool);
    atomic_store_explicit(&loop->running_thread, __builtin_thread_pointer(), memory_order_relaxed);

    int ready = poll_descriptors(loop, timeout);
    dispatch(loop, ready);
    run_tasks(loop, ready > 0);
    fk__timers_run_due(loop);
    while (fk__tasks_run_one(&loop->tail_tasks))
        continue;

    atomic_store_explicit(&loop->running_thread, NULL, memory_order_relaxed);
    fk__block_use_pool(outer_pool);
}

static void close_gracefully(void *loop)
{
    close_registered(loop, false);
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

    if (loop->state == FK__LOOP_RUNNING)
        loop->state = FK__LOOP_SHUTTING_DOWN;
    loop->last_task = fk__loop_clock(loop);
    loop->shutdown_deadline = fk_time_after(loop->last_task, loop->timeout);
    loop->shutdown = (fk_task){ .run = close_gracefully, .arg = loop };
    fk_task_queue(loop, &loop->shutdown);
}

void fk_loop_shutdown(fk_loop *loop, fk_time quiet, fk_time timeout)
{
    if (atomic_exchange(&loop->shutdown_requested, true))
        return;
    loop->quiet = quiet;
    loop->timeout = timeout;
    loop->shutdown = (fk_task){ .run = begin_shutdown, .arg = loop };
    if (!loop->thread.run)
        begin_shutdown(loop);
    else if (fk_task_submit(loop, &loop->shutdown) == -EAGAIN)
        loop->shutdown_requested = false; /* no thread, so nothing to shut down yet */
}

/* When the loop will have shut down, if nothing more happens. */
static fk_time shutdown_time(const fk_loop *loop)
{
    if (loop->state == FK__LOOP_RUNNING)
        return FK_NEVER;

    bool busy = loop->registry.count || loop->jobs || fk__tasks_are_waiting(&loop->tasks);
    fk_time quiet_at = busy ? FK_NEVER : fk_time_after(loop->last_task, loop->quiet);
    return MIN(quiet_at, loop->shutdown_deadline);
}

/* Runs the tasks queued so far. Stops at a marker, since a task may requeue itself for ever. */
static void run_accepted_tasks(fk_loop *loop)
{
    fk_task last = { .run = close_gracefully, .arg = loop };

    fk_task_queue(loop, &last);
    while (last.next_)
        fk_loop_turn(loop, 0);
}

/* Submitting stays possible while jobs are running, since each returns as a submitted task. */
static void terminate(fk_loop *loop)
{
    loop->state = FK__LOOP_TERMINATED;
    close_registered(loop, true);
    if (!loop->jobs)
        fk__submit_queue_shut_down(loop);
    run_accepted_tasks(loop);
}

void fk_loop_run(fk_loop *loop)
{
    assert((!loop->thread.run || own_loop == loop) && "a loop with its own thread runs itself");
    while (!loop->stopped && loop->state != FK__LOOP_TERMINATED) {
        fk__submit_queue_collect(loop); /* a submitted task restarts the quiet period */
        fk_time end = shutdown_time(loop);
        fk_time timeout = end == FK_NEVER ? FK_NEVER : end - fk_clock_now();
        if (timeout > 0)
            fk_loop_turn(loop, timeout);
        else
            terminate(loop);
    }
    loop->stopped = false;
}

static void finish(fk_loop *loop)
{
    if (loop->state != FK__LOOP_TERMINATED)
        terminate(loop);
    while (loop->jobs)
        fk_loop_turn(loop, FK_NEVER);
    terminate(loop);
    while (fk__tasks_are_waiting(&loop->tasks))
        fk_task_cancel(loop->tasks.next_);
}

static void *run_own_thread(void *arg)
{
    fk_loop *loop = arg;
    fk__signal_stack signal_stack;

    fk__thread_use_signal_stack(&signal_stack);
    own_loop = loop;
    while (loop->state != FK__LOOP_TERMINATED)
        fk_loop_run(loop);
    finish(loop);
    return NULL;
}

/* Leaves the loop with no channel, job, task or thread. */
static void end_loop(fk_loop *loop)
{
    assert(fk__loop_running_thread(loop) != __builtin_thread_pointer() &&
           "a callback must not free its own loop");
    if (loop->thread.started) {
        fk_loop_shutdown(loop, 0, 0);
        pthread_join(loop->thread.id, NULL);
    } else {
        finish(loop);
    }
}

static void trim_pool(void *pool)
{
    fk__pool_trim(pool);
}

static void release(fk_loop *loop)
{
    fk_executor_free(loop->executor);
    fk_executor_free(loop->resolver);
    fk__signals_close(loop);
    fk__submit_queue_close(loop);
    fk__sender_close(loop);
    fk__poller_close(&loop->poller);
    free(loop->cork);
    free(loop->registry.by_slot);
    free(loop->registry.free_slots);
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
    loop->thread = (struct fk__loop_thread){ .run = given.own_thread ? run_own_thread : NULL,
                                             .lock = PTHREAD_MUTEX_INITIALIZER };
    loop->submitted.wakeup.fd = -1;
    fk__tasks_init(&loop->tasks);
    fk__tasks_init(&loop->tail_tasks);

    int err = fk__poller_open(&loop->poller);
    if (!err)
        err = fk__submit_queue_open(loop);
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
    return &loop->extension;
}

void fk__loop_set_poll_hook(fk_loop *loop, const fk__poll_hook *hook)
{
    loop->poll_hook = hook;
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

/* A pool with leaked blocks stays mapped, since unmapping it would turn a leak into a crash. */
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

struct fk__local {
    struct fk__local *next;
    const fk_type *type;
    const void *key;
    alignas(max_align_t) char object[];
};

void *fk_loop_local_for(fk_loop *loop, const fk_type *type, const void *key)
{
    struct fk__local *local = loop->locals;

    while (local && (local->type != type || local->key != key))
        local = local->next;
    if (!local && (local = calloc(1, sizeof *local + type->size))) {
        local->next = loop->locals;
        local->type = type;
        local->key = key;
        loop->locals = local;
    }
    return local ? local->object : NULL;
}

void *fk_loop_local(fk_loop *loop, const fk_type *type)
{
    return fk_loop_local_for(loop, type, NULL);
}

static void drop_locals(fk_loop *loop)
{
    for (struct fk__local *local; (local = loop->locals); free(local)) {
        loop->locals = local->next;
        if (local->type->drop)
            local->type->drop(local->object);
    }
}

void fk_loop_free(fk_loop *loop)
{
    if (!loop)
        return;
    end_loop(loop);
    drop_locals(loop);
    if (loop->extension)
        loop->extension->close(loop->extension);
    if (loop->pool)
        close_pool(loop->pool);
    release(loop);
}

fk__configs *fk__loop_configs(fk_loop *loop)
{
    return &loop->configs;
}

struct fk__cork **fk__loop_cork(fk_loop *loop)
{
    return &loop->cork;
}

size_t *fk__loop_heap_charge(fk_loop *loop)
{
    return &loop->heap_charge;
}

size_t *fk__loop_channel_memory(fk_loop *loop)
{
    return &loop->channel_memory;
}

inline size_t fk_loop_spare_memory(const fk_loop *loop)
{
    if (!loop->pool)
        return SIZE_MAX;

    size_t spare = fk__pool_spare(loop->pool);
    size_t heap = loop->heap_charge + loop->channel_memory;
    return spare > heap ? spare - heap : 0;
}
