/*
 * Running a handler on an executor's thread.
 *
 * The handler does not sit in the real pipeline. It sits in a proxy channel: a pipeline of only
 * itself and a head that records whatever it passes on. So the code that passes events never has to
 * ask which thread it is on, and takes no lock.
 *
 *     loop:    the real context intercepts events, and appends them to `input`
 *     thread:  a job delivers them in the proxy channel, whose head appends to `output`
 *     loop:    the job's end replays `output` from the real context
 *
 * There is one job at a time. The thread owns the proxy during a job, and the loop between jobs.
 * So the loop can save an idle handler. A restored one gets its state in its first job.
 */
#include "lib/buffer/block.h"
#include "lib/pipeline/attachments.h"
#include "lib/pipeline/config.h"
#include "lib/pipeline/decoder.h"
#include "lib/pipeline/edit.h"
#include "lib/pipeline/event.h"
#include "lib/pipeline/migration.h"

#include <fyke/attribute.h>
#include <fyke/migration.h>
#include <fyke/offload.h>

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* After this long a job ends with its current event, so that replies go out and others run. */
#define TIME_SLICE FK_MS(1)

/* A queue's weight is the bytes that it holds, plus these for each entry. */
enum { EVENT_WEIGHT = 64, MESSAGE_WEIGHT = 1024 };
enum { HIGH_WATER = 64 * 1024, MAX_WEIGHT = 1024 * HIGH_WATER };

enum { DEADLINE_UNCHANGED = -1 };

/* What a handler gets even when no thread will run it, so that it can release what it holds. */
enum {
    LIFECYCLE_EVENTS =
        FK__BIT(FK__ACTIVE) | FK__BIT(FK__ERROR) | FK__BIT(FK__INACTIVE) | FK__BIT(FK__REMOVED)
};

struct entry {
    struct entry *next;
    fk__event event; /* it owns its message */
    size_t weight;
};

struct event_queue {
    struct entry *first, *last;
    size_t weight;
    struct entry inactive, removed; /* preallocated: these must arrive even without memory */
};

struct proxy {
    fk__channel channel;
    fk__interceptor head_interceptor;
    fk_ctx *ctx; /* the handler's */
    struct event_queue output;
    int fd;
    fk_address peer;    /* empty unless the real channel has a fk_real_peer */
    fk_time delay;      /* of the deadline that was last set */
    unsigned deadlines; /* how many were set; an FK__DEADLINE with another value is stale */
    void *saved;        /* what the first job restores; on the heap, as it may have keys */
    size_t saved_size;
    bool started;
    bool unrestored; /* on_restore failed, so the handler only hears of the channel's end */
    bool overflowed; /* `output` passed the high water mark, and the handler has been told */
    bool failed;     /* an event could not be recorded, so later ones must not be */
};

static_assert(offsetof(struct proxy, head_interceptor) ==
                  offsetof(fk__channel, head) + sizeof(fk_ctx),
              "an interceptor follows its context");

struct offload {
    struct event_queue input; /* the loop appends to it while a job reads as far as `batch_end` */
    fk_task start;
    fk_job job;
    bool busy;
    bool rejected;      /* by the executor, so jobs run on the loop */
    unsigned deadlines; /* the proxy's count, when the real deadline was last set */
    size_t memory;      /* of the handler's context, which the proxy cannot count itself */

    /* The thread's, while busy. */
    const struct entry *batch_start, *batch_end;
    size_t delivered;
    struct proxy proxy;
};

static size_t size_of(fk_msg msg, size_t otherwise)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    const fk_chain *chain = FK_AS(fk_chain, msg);

    return bytes ? bytes->len : chain ? chain->len : otherwise;
}

static bool is_preallocated(fk__event_kind kind)
{
    return kind == FK__INACTIVE || kind == FK__REMOVED;
}

static void append(struct event_queue *queue, struct entry *entry, fk__event event)
{
    fk_msg msg = event.msg;
    size_t weight = msg.type ? MESSAGE_WEIGHT + size_of(msg, msg.type->size) : EVENT_WEIGHT;

    *entry = (struct entry){ .event = event, .weight = weight };
    *(queue->last ? &queue->last->next : &queue->first) = entry;
    queue->last = entry;
    queue->weight += weight;
}

/* Returns 0, -ENOBUFS, or why the message cannot be kept. */
static int enqueue(struct event_queue *queue, fk__event event)
{
    if (is_preallocated(event.kind)) {
        struct entry *entry = event.kind == FK__INACTIVE ? &queue->inactive : &queue->removed;
        if (!entry->weight) /* each happens only once */
            append(queue, entry, event);
        return 0;
    }
    if (queue->weight > MAX_WEIGHT)
        return -ENOBUFS;

    struct entry *entry = fk_alloc(sizeof *entry);
    if (!entry)
        return -ENOMEM;
    int err = event.msg.type ? fk_msg_keep(&event.msg, event.msg) : 0;
    if (err)
        fk_free(entry);
    else
        append(queue, entry, event);
    return err;
}

static void dequeue(struct event_queue *queue)
{
    struct entry *entry = queue->first;

    queue->first = entry->next;
    if (!queue->first)
        queue->last = NULL;
    queue->weight -= entry->weight;
    fk_msg_drop(&entry->event.msg);
    if (!is_preallocated(entry->event.kind))
        fk_free(entry);
}

/* The thread's side. */

static void record(fk_ctx *head, const fk__event *event)
{
    struct proxy *proxy = (struct proxy *)head->channel;
    bool outbound = FK__BIT(event->kind) & FK__OUTBOUND;

    if ((outbound && !fk_is_open(head)) || (proxy->failed && event->kind != FK__INACTIVE))
        return;
    int err = enqueue(&proxy->output, *event);
    if (err) {
        proxy->failed = true;
        fk_fail(head, err);
    } else if (event->kind == FK__CLOSE) {
        fk_channel_begin_close(head);
    } else if (outbound && !proxy->channel.unwritable && proxy->output.weight > HIGH_WATER) {
        proxy->overflowed = proxy->channel.unwritable = true;
        fk_fire_writability(head, false);
    }
}

static int descriptor(const fk_ctx *head)
{
    return ((const struct proxy *)head->channel)->fd;
}

const fk_address *fk__real_peer(const fk_ctx *ctx)
{
    const struct proxy *proxy = (const struct proxy *)ctx->channel;

    if (!ctx->channel->is_proxy)
        return FK_ATTRIBUTE(fk_real_peer, fk__connection_of(ctx));
    return proxy->peer.len ? &proxy->peer : NULL;
}

/* A proxy has no task or timer. This does their work after each call of the handler. */
static void after_call(struct proxy *proxy)
{
    fk_ctx *ctx = proxy->ctx;

    while (proxy->channel.wake != FK__WAKE_NONE) {
        proxy->channel.wake = FK__WAKE_NONE;
        fk__event_notify(ctx, FK__RESUME);
    }
    if (ctx->deadline != DEADLINE_UNCHANGED) {
        proxy->delay = ctx->deadline;
        proxy->deadlines++;
        ctx->deadline = DEADLINE_UNCHANGED;
    }
}

static void drop_saved(struct proxy *proxy)
{
    if (proxy->saved)
        explicit_bzero(proxy->saved, proxy->saved_size);
    free(proxy->saved);
    proxy->saved = NULL;
}

/* What on_added wrote was sent before the move, and the real context has the saved deadline. */
static int restore_handler(struct proxy *proxy)
{
    fk_ctx *ctx = proxy->ctx;
    fk_saved saved = { .rest = fk_view(proxy->saved, proxy->saved_size) };
    fk_bytes input = fk_restore_bytes(&saved);

    while (proxy->output.first)
        dequeue(&proxy->output);
    ctx->deadline = DEADLINE_UNCHANGED;

    int err = saved.failed || (saved.rest.len && !ctx->handler->on_restore) ? -EPROTO : 0;
    if (!err)
        err = fk__handler_restore(ctx, ctx->handler->on_restore, saved.rest);
    if (!err && input.len && !fk__is_removed(ctx))
        err = fk__decoder_restore(ctx, input);
    if (!err)
        err = fk__handler_restore(ctx, ctx->handler->on_restored, saved.rest);
    proxy->unrestored = err != 0;
    if (!err)
        fk__channel_resume_later(&proxy->channel);
    return err;
}

static void start_handler(struct proxy *proxy)
{
    int err = fk__context_start(proxy->ctx);

    proxy->started = true;
    if (!err && proxy->saved && !fk__is_removed(proxy->ctx))
        err = restore_handler(proxy);
    drop_saved(proxy);
    if (err)
        fk_fail(proxy->ctx, err);
    after_call(proxy);
}

static void deliver(struct proxy *proxy, const fk__event *event)
{
    if (event->kind == FK__REMOVED)
        fk__context_remove(proxy->ctx);
    else if (event->kind != FK__DEADLINE)
        fk__event_pass(&proxy->channel.head, event);
    else if ((unsigned)event->value == proxy->deadlines)
        fk__event_notify(proxy->ctx, FK__DEADLINE);
    after_call(proxy);
}

static void run_job(void *ctx)
{
    struct offload *offload = fk_state(ctx);
    const struct entry *entry = offload->batch_start;
    fk_time stop = fk_clock_now() + TIME_SLICE;
    bool was_sharing = fk__block_allow_sharing(false);

    if (!offload->proxy.started)
        start_handler(&offload->proxy);
    else
        after_call(&offload->proxy); /* of an on_save */
    for (offload->delivered = 0; entry; offload->delivered++) {
        if (!(offload->rejected || offload->proxy.unrestored) ||
            FK__BIT(entry->event.kind) & LIFECYCLE_EVENTS)
            deliver(&offload->proxy, &entry->event);
        entry = entry == offload->batch_end || fk_clock_now() >= stop ? NULL : entry->next;
    }
    fk__block_allow_sharing(was_sharing);
}

/* The loop's side. */

static void set_full(fk_ctx *ctx, bool full)
{
    if (ctx->full != full && (ctx->mask & FK__OUTBOUND || !full))
        fk_set_full(ctx, full);
}

static void intercept(fk_ctx *ctx, const fk__event *event)
{
    struct offload *offload = fk_state(ctx);
    fk__event queued = *event;

    if (event->kind == FK__DEADLINE)
        queued.value = (int)offload->deadlines;
    int err = enqueue(&offload->input, queued);
    if (err)
        fk_fail(ctx, err);
    fk_task_queue_tail(fk_loop_of(ctx), &offload->start);

    bool full = offload->input.weight > HIGH_WATER;
    if (full || ctx->state == FK__CONTEXT_LEAVING)
        fk_pause(ctx);
    if (full)
        set_full(ctx, true);
}

/* Does on the real channel what the handler did on the proxy. */
static void replay(fk_ctx *ctx, struct offload *offload)
{
    struct proxy *proxy = &offload->proxy;

    for (; proxy->output.first; dequeue(&proxy->output))
        fk__event_pass(ctx, &proxy->output.first->event);
    if (proxy->channel.error)
        fk_fail(ctx, proxy->channel.error);
    else if (fk_channel_has_ended(proxy->ctx))
        fk_abort(ctx);
    if (offload->deadlines != proxy->deadlines)
        fk_set_deadline(ctx, proxy->delay);
    offload->deadlines = proxy->deadlines;
    if (proxy->overflowed && fk_is_writable(ctx))
        intercept(ctx, &(fk__event){ .kind = FK__WRITABILITY, .value = true });
}

static void update_back_pressure(fk_ctx *ctx, const struct offload *offload)
{
    bool has_room = offload->input.weight <= HIGH_WATER / 2;

    if (offload->proxy.channel.pauses)
        fk_pause(ctx);
    else if (has_room && ctx->state != FK__CONTEXT_LEAVING)
        fk_resume(ctx);
    if (has_room)
        set_full(ctx, false);
}

static void finish_removal(fk_ctx *ctx, struct offload *offload)
{
    fk_task_cancel(&offload->start);
    drop_saved(&offload->proxy);
    free(offload->proxy.ctx);
    *fk__loop_channel_memory(fk_loop_of(ctx)) -= offload->memory;
    ctx->has_interceptor = false;
    ctx->state = FK__CONTEXT_ADDED;
    fk_remove(ctx);
}

/* Once the handler is gone, what is queued still goes by way of the thread, to stay in order. */
static void finish_job(void *arg)
{
    fk_ctx *ctx = arg;
    struct offload *offload = fk_state(ctx);

    for (size_t i = 0; i < offload->delivered; i++)
        dequeue(&offload->input);
    replay(ctx, offload);
    update_back_pressure(ctx, offload);
    offload->busy = false;
    if (offload->input.first)
        fk_task_queue_tail(fk_loop_of(ctx), &offload->start);
    if (!fk__is_removed(offload->proxy.ctx))
        return;
    if (offload->input.first)
        fk_remove(ctx);
    else
        finish_removal(ctx, offload);
}

static void reject(fk_ctx *ctx, struct offload *offload, int err)
{
    fk_fail(ctx, err);
    offload->rejected = true;
    if (!offload->proxy.started)
        fk__context_cancel(offload->proxy.ctx);
    offload->proxy.started = true;
}

/* The proxy shows the state that the real channel has when a job starts. */
static void update_proxy(struct proxy *proxy, const fk_ctx *real)
{
    fk__channel *channel = &proxy->channel;
    const fk_address *peer = fk__real_peer(real);

    proxy->fd = fk_channel_descriptor(real);
    if (peer)
        proxy->peer = *peer;
    if (channel->state < FK__CHANNEL_ENDED)
        channel->state = fk_is_open(real) ? FK__CHANNEL_OPEN : FK__CHANNEL_CLOSING;
    channel->unwritable = real->channel->unwritable;
    channel->move = real->channel->move;
    channel->hung_up = real->channel->hung_up;
    channel->unhandled_error = real->channel->unhandled_error;
    proxy->ctx->output_ended |= real->output_ended;
    proxy->overflowed = false;
}

static void start_job(void *arg)
{
    fk_ctx *ctx = arg;
    struct offload *offload = fk_state(ctx);
    const fk_offload *config = fk_config(ctx);
    if (offload->busy)
        return;

    offload->busy = true;
    offload->batch_start = offload->input.first;
    offload->batch_end = offload->input.last;
    update_proxy(&offload->proxy, ctx);
    if (!offload->rejected) {
        int err = fk_executor_run(config->executor, fk_loop_of(ctx), &offload->job);
        if (!err)
            return;
        reject(ctx, offload, err);
    }
    run_job(ctx);
    finish_job(ctx);
}

/* The handler's context gets the real one's slot and generation, so its fk_ref leads there. */
static int open_proxy(struct proxy *proxy, const fk_ctx *real, fk_stage stage)
{
    static const fk_transport transport = { .handler.name = "proxy", .descriptor = descriptor };
    fk__channel *channel = &proxy->channel;

    *channel = (fk__channel){ .registration.slot = real->channel->registration.slot,
                              .loop = real->channel->loop,
                              .is_proxy = true };
    fk__context_init_head(channel, &transport, NULL);
    channel->head.mask = FK__INBOUND | FK__OUTBOUND;
    channel->head.has_interceptor = true;
    proxy->head_interceptor = record;

    proxy->ctx = fk__context_new(&channel->head, stage);
    if (!proxy->ctx)
        return -ENOMEM;
    proxy->ctx->generation = real->generation;
    proxy->ctx->deadline = DEADLINE_UNCHANGED;
    return 0;
}

/* An event of a kind that the handler does not take must not overtake one that it does. */
static uint16_t mask_for(const fk_ctx *handler)
{
    unsigned inbound = handler->mask & FK__INBOUND ? FK__INBOUND : 0;
    unsigned outbound = handler->mask & FK__OUTBOUND ? FK__OUTBOUND : 0;

    return (uint16_t)(inbound | outbound | FK__BIT(FK__DEADLINE));
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    const fk_offload *config = cfg;
    struct offload *offload = fk_state(ctx);
    if (!config || !config->stage.handler || ctx->channel->is_proxy)
        return -EINVAL;

    int err = open_proxy(&offload->proxy, ctx, config->stage);
    if (err)
        return err;
    offload->memory = fk__context_memory(config->stage.handler);
    *fk__loop_channel_memory(fk_loop_of(ctx)) += offload->memory;
    if (!fk__context_name(ctx))
        fk__context_set_name(ctx, fk__context_name(offload->proxy.ctx));
    ctx->mask = mask_for(offload->proxy.ctx);
    fk__intercept(ctx, intercept);
    ctx->state = FK__CONTEXT_HELD;
    offload->job = (fk_job){
        .work = run_job, .done = finish_job, .arg = ctx, .lane = ctx->channel->registration.slot + 1
    };
    offload->start = (fk_task){ .run = start_job, .arg = ctx };
    fk_task_queue_tail(fk_loop_of(ctx), &offload->start);
    return 0;
}

/* The writes on their way to the handler. What it writes is the thread's until its job ends. */
static size_t held_output(fk_ctx *ctx)
{
    const struct offload *offload = fk_state(ctx);
    size_t size = 0;

    for (const struct entry *entry = offload->input.first; entry; entry = entry->next)
        if (entry->event.kind == FK__WRITE)
            size += size_of(entry->event.msg, 0);
    return size;
}

/*
 * The state is the decoder's input as a field, and then what the handler saves. It can have no
 * attachments, since those are gone by the time of the job that restores it.
 */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    struct offload *offload = fk_state(ctx);
    struct proxy *proxy = &offload->proxy;
    if (offload->busy || offload->input.first || !proxy->started)
        return -EAGAIN;

    update_proxy(proxy, ctx);
    fk__attachments *attachments = fk__attachments_use(NULL);
    int err = fk__decoder_save_field(proxy->ctx, state);
    if (!err)
        err = fk__handler_save(proxy->ctx, state);
    fk__attachments_use(attachments);
    if (err) /* it may have begun to wind down, which a job passes on */
        fk_task_queue_tail(fk_loop_of(ctx), &offload->start);
    return err;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct offload *offload = fk_state(ctx);
    struct proxy *proxy = &offload->proxy;
    if (offload->busy || proxy->started || !state.len || !proxy->ctx->handler->on_save)
        return -EPROTO;

    proxy->saved = malloc(state.len);
    if (!proxy->saved)
        return -ENOMEM;
    memcpy(proxy->saved, state.ptr, state.len);
    proxy->saved_size = state.len;

    /* What other handlers' on_added wrote was sent before the move. A flush does no harm. */
    for (struct entry *entry = offload->input.first; entry; entry = entry->next) {
        if (entry->event.kind == FK__WRITE) {
            fk_msg_drop(&entry->event.msg);
            entry->event = (fk__event){ .kind = FK__FLUSH };
        }
    }
    return 0;
}

static void copy_stage(fk_copier *copier, void *config)
{
    fk__copy_stage(copier, &((fk_offload *)config)->stage);
}

const fk_handler fk_offload_handler = { .config_size = sizeof(fk_offload),
                                        .copy_config = copy_stage,
                                        .state_size = sizeof(struct offload),
                                        .held_output = held_output,
                                        .on_added = on_added,
                                        .on_save = on_save,
                                        .on_restore = on_restore,
                                        .state_version = 1 };
