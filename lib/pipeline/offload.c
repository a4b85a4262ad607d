/*
 * The loop's side of an offloaded handler. It queues events, has one job at a time deliver them to
 * the stand-in, and does on the real channel what the handler did there.
 */
#include "lib/buffer/block.h"
#include "lib/pipeline/config.h"
#include "lib/pipeline/edit.h"
#include "lib/pipeline/stand_in.h"

#include <fyke/offload.h>

#include <errno.h>

/* After this long a job ends with its current event: replies go out, and other channels run. */
#define TIME_SLICE FK_MS(1)

struct offload {
    fk__mailbox input; /* the loop appends to it while a job reads as far as `batch_end` */
    fk_task start;
    fk_job job;
    bool busy;
    bool refused;
    unsigned deadlines; /* the stand-in's count, when the real deadline was last set */

    /* The thread's, while busy. */
    const fk__letter *batch_start, *batch_end;
    size_t delivered;
    fk__stand_in stand_in;
};

/* What a handler gets even when no thread will run it, so that it can let go of what it holds. */
enum {
    OWED = FK__BIT(FK__ACTIVE) | FK__BIT(FK__ERROR) | FK__BIT(FK__INACTIVE) | FK__BIT(FK__REMOVED)
};

static void work(void *ctx)
{
    struct offload *offload = fk_state(ctx);
    const fk__letter *letter = offload->batch_start;
    fk_time stop = fk_clock_now() + TIME_SLICE;
    bool was_sharing = fk__block_allow_sharing(false);

    fk__stand_in_start(&offload->stand_in);
    for (offload->delivered = 0; letter; offload->delivered++) {
        if (!offload->refused || FK__BIT(letter->event.kind) & OWED)
            fk__stand_in_deliver(&offload->stand_in, &letter->event);
        letter = letter == offload->batch_end || fk_clock_now() >= stop ? NULL : letter->next;
    }
    fk__block_allow_sharing(was_sharing);
}

static void set_full(fk_ctx *ctx, bool full)
{
    if (ctx->full != full && (ctx->mask & FK__OUTBOUND || !full))
        fk_set_full(ctx, full);
}

static void drive(fk_ctx *ctx, const fk__event *event)
{
    struct offload *offload = fk_state(ctx);
    fk__event carried = *event;

    if (event->kind == FK__DEADLINE)
        carried.value = (int)offload->deadlines;
    int err = fk__mailbox_put(&offload->input, &carried);
    if (err)
        fk_fail(ctx, err);
    fk_task_queue_tail(fk_loop_of(ctx), &offload->start);

    bool full = offload->input.weight > FK__MAILBOX_FULL;
    if (full || ctx->leaving)
        fk_pause(ctx);
    if (full)
        set_full(ctx, true);
}

static void replay(fk_ctx *ctx, struct offload *offload)
{
    fk__stand_in *stand_in = &offload->stand_in;

    for (; stand_in->output.first; fk__mailbox_drop_first(&stand_in->output))
        fk__event_pass(ctx, &stand_in->output.first->event);
    if (stand_in->channel.error)
        fk_fail(ctx, stand_in->channel.error);
    else if (stand_in->channel.ended)
        fk_abort(ctx);
    if (offload->deadlines != stand_in->deadlines)
        fk_set_deadline(ctx, stand_in->delay);
    offload->deadlines = stand_in->deadlines;
    if (stand_in->overflowed && fk_is_writable(ctx))
        drive(ctx, &(fk__event){ .kind = FK__WRITABILITY, .value = true });
}

static void update_back_pressure(fk_ctx *ctx, const struct offload *offload)
{
    bool has_room = offload->input.weight <= FK__MAILBOX_FULL / 2;

    if (offload->stand_in.channel.pauses)
        fk_pause(ctx);
    else if (has_room && !ctx->leaving)
        fk_resume(ctx);
    if (has_room)
        set_full(ctx, false);
}

static void leave(fk_ctx *ctx, struct offload *offload)
{
    fk_task_cancel(&offload->start);
    fk__stand_in_close(&offload->stand_in);
    ctx->driven = false;
    ctx->held = false;
    fk_remove(ctx);
}

/* Once the handler is gone, what is queued still goes by way of the thread, to stay in order. */
static void finish(void *arg)
{
    fk_ctx *ctx = arg;
    struct offload *offload = fk_state(ctx);

    for (size_t i = 0; i < offload->delivered; i++)
        fk__mailbox_drop_first(&offload->input);
    replay(ctx, offload);
    update_back_pressure(ctx, offload);
    offload->busy = false;
    if (offload->input.first)
        fk_task_queue_tail(fk_loop_of(ctx), &offload->start);
    if (!offload->stand_in.ctx->removed)
        return;
    if (offload->input.first)
        fk_remove(ctx);
    else
        leave(ctx, offload);
}

static void refuse(fk_ctx *ctx, struct offload *offload, int err)
{
    fk_ctx *handler = offload->stand_in.ctx;

    fk_fail(ctx, err);
    offload->refused = true;
    if (!offload->stand_in.started) /* so it is owed nothing */
        offload->stand_in.started = handler->finished = true;
    if (handler->finished)
        handler->mask = 0;
}

static void start(void *arg)
{
    fk_ctx *ctx = arg;
    struct offload *offload = fk_state(ctx);
    const fk_offload *config = fk_config(ctx);
    if (offload->busy)
        return;

    offload->busy = true;
    offload->batch_start = offload->input.first;
    offload->batch_end = offload->input.last;
    fk__stand_in_mirror(&offload->stand_in, ctx->channel);
    if (!offload->refused) {
        int err = fk_executor_run(config->executor, fk_loop_of(ctx), &offload->job);
        if (!err)
            return;
        refuse(ctx, offload, err);
    }
    work(ctx);
    finish(ctx);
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
    if (!config || !config->stage.handler || ctx->channel->off_loop)
        return -EINVAL;

    int err = fk__stand_in_open(&offload->stand_in, ctx, config->stage);
    if (err)
        return err;
    if (!fk__context_name(ctx))
        fk__context_set_name(ctx, fk__context_name(offload->stand_in.ctx));
    ctx->mask = mask_for(offload->stand_in.ctx);
    fk__drive(ctx, drive);
    ctx->held = true;
    offload->job = (fk_job){
        .work = work, .done = finish, .arg = ctx, .lane = ctx->channel->resident.slot + 1
    };
    offload->start = (fk_task){ .run = start, .arg = ctx };
    fk_task_queue_tail(fk_loop_of(ctx), &offload->start);
    return 0;
}

/* The writes on their way to the handler. What it writes is the thread's until its job ends. */
static size_t held_output(fk_ctx *ctx)
{
    const struct offload *offload = fk_state(ctx);
    size_t size = 0;

    for (const fk__letter *letter = offload->input.first; letter; letter = letter->next) {
        const fk_bytes *bytes = FK_AS(fk_bytes, letter->event.msg);
        const fk_chain *chain = FK_AS(fk_chain, letter->event.msg);
        if (letter->event.kind == FK__WRITE)
            size += bytes ? bytes->len : chain ? chain->len : 0;
    }
    return size;
}

static void copy_stage(fk_copier *copier, void *config)
{
    fk__copy_stage(copier, &((fk_offload *)config)->stage);
}

const fk_handler fk_offload_handler = { .config_size = sizeof(fk_offload),
                                        .copy_config = copy_stage,
                                        .state_size = sizeof(struct offload),
                                        .held_output = held_output,
                                        .on_added = on_added };
