/* What a handler can ask of its context, and the marks that it can leave on its channel. */
#include "lib/pipeline/channel.h"

#include <fyke/migration.h>

#include <assert.h>

void *fk_state(fk_ctx *ctx)
{
    return fk__state(ctx);
}

void *fk_config(const fk_ctx *ctx)
{
    return (void *)ctx->cfg;
}

fk_loop *fk_loop_of(const fk_ctx *ctx)
{
    return ctx->channel->loop;
}

bool fk_is_active(const fk_ctx *ctx)
{
    return ctx->channel->active;
}

bool fk_is_open(const fk_ctx *ctx)
{
    return !ctx->channel->closing;
}

bool fk_has_unhandled_error(const fk_ctx *ctx)
{
    return ctx->channel->faulted;
}

bool fk_is_moving(const fk_ctx *ctx)
{
    return ctx->channel->moving;
}

bool fk_has_moved(const fk_ctx *ctx)
{
    return ctx->channel->moved;
}

int fk_save_nothing(fk_ctx *ctx, fk_buf *state)
{
    (void)ctx, (void)state;
    return 0;
}

bool fk_is_writable(const fk_ctx *ctx)
{
    return !ctx->channel->unwritable && !ctx->channel->closing;
}

void fk__channel_settle_later(fk__channel *channel)
{
    if (!channel->off_loop)
        fk_task_queue_tail(channel->loop, &channel->task);
}

void fk_abort(fk_ctx *ctx)
{
    fk__channel *channel = ctx->channel;

    channel->closing = channel->ended = true;
    fk__channel_settle_later(channel);
}

void fk_fail(fk_ctx *ctx, int err)
{
    assert(err < 0 && "an error is a negative errno");
    if (!ctx->channel->ended)
        ctx->channel->error = err;
    fk_abort(ctx);
}

void fk__channel_flush_later(fk__channel *channel)
{
    channel->flush_wanted = true;
    fk__channel_settle_later(channel);
}

/* The task may be waiting for the end of the turn, and is queued for that again after waking. */
void fk__channel_wake(fk__channel *channel)
{
    if (channel->off_loop || channel->ended || channel->wake_wanted)
        return;
    channel->wake_wanted = true;
    fk_task_cancel(&channel->task);
    fk_task_queue(channel->loop, &channel->task);
}

void fk_pause(fk_ctx *ctx)
{
    if (ctx->pausing || ctx->removed)
        return;
    ctx->pausing = true;
    ctx->channel->pauses++;
}

void fk__channel_end_pause(fk__channel *channel)
{
    if (--channel->pauses > 0)
        return;
    channel->waking = true;
    fk__channel_wake(channel);
}

void fk_resume(fk_ctx *ctx)
{
    if (!ctx->pausing)
        return;
    ctx->pausing = false;
    fk__channel_end_pause(ctx->channel);
}

bool fk_is_paused(const fk_ctx *ctx)
{
    return ctx->channel->pauses > 0;
}

/* A deadline that moves later leaves the timer alone; the timer finds that out when it runs. */
void fk_set_deadline(fk_ctx *ctx, fk_time delay)
{
    fk__channel *channel = ctx->channel;

    assert((ctx->handler->on_deadline || ctx->held) &&
           "a handler that sets a deadline needs on_deadline");
    if (channel->off_loop) {
        ctx->deadline = delay < 0 ? 0 : delay; /* the loop adds the time */
        return;
    }
    ctx->deadline = delay == FK_NEVER ? delay : fk_time_after(fk_loop_now(channel->loop), delay);
    if (ctx->deadline != FK_NEVER)
        fk__timer_hasten(channel->loop, &channel->timer, ctx->deadline);
}

fk_ref fk_ref_of(const fk_ctx *ctx)
{
    return (fk_ref){ ctx->channel->loop, ctx->channel->resident.slot, ctx->generation };
}

fk_ref fk__channel_last(const fk__channel *channel)
{
    const fk_ctx *ctx = channel->head.prev;

    while (ctx->removed)
        ctx = ctx->prev;
    return fk_ref_of(ctx);
}

fk_ctx *fk_ref_get(fk_ref ref)
{
    fk__channel *channel = ref.loop ? fk__channel_at(ref.loop, ref.slot) : NULL;
    fk_ctx *ctx = channel ? &channel->head : NULL;

    while (ctx && ctx->generation != ref.generation)
        ctx = fk__after(ctx);
    return ctx && !ctx->removed ? ctx : NULL;
}
