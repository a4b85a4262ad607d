/* A channel's life, and the work that its handlers' marks leave for the loop. */
#include "lib/pipeline/attribute.h"
#include "lib/pipeline/completion.h"
#include "lib/pipeline/config.h"
#include "lib/pipeline/edit.h"
#include "lib/pipeline/event.h"

#include <errno.h>
#include <stdlib.h>

static void free_removed(fk__channel *channel)
{
    for (fk_ctx *ctx = fk__after(&channel->head), *next; ctx; ctx = next) {
        next = fk__after(ctx);
        if (ctx->removed) {
            ctx->prev->next = ctx->next;
            ctx->next->prev = ctx->prev;
            if (ctx->copied)
                fk__config_drop(ctx->cfg);
            free(ctx);
        }
    }
}

static void fire_end(fk__channel *channel)
{
    channel->end_fired = true;
    if (channel->error)
        fk_fire_error(&channel->head, channel->error);
    if (channel->active)
        fk_fire_inactive(&channel->head);
}

/* A held context may have events yet to pass on. Its removal brings the loop back here. */
static bool release_held(fk__channel *channel)
{
    for (fk_ctx *ctx = &channel->head; ctx; ctx = fk__after(ctx)) {
        if (ctx->held) {
            fk__context_remove(ctx);
            return false;
        }
    }
    return true;
}

static void end(fk__channel *channel)
{
    if (!channel->end_fired)
        fire_end(channel);
    if (!release_held(channel))
        return;
    for (fk_ctx *ctx = channel->head.prev; ctx != &channel->head; ctx = ctx->prev)
        fk__context_remove(ctx);
    fk__context_remove(&channel->head);
    fk__attributes_drop(channel);

    fk_task_cancel(&channel->task);
    fk_timer_cancel(channel->loop, &channel->timer);
    fk__loop_unregister(channel->loop, &channel->resident);
    free_removed(channel);
    free(channel);
}

static void settle(fk__channel *channel)
{
    if (channel->flush_wanted) {
        channel->flush_wanted = false;
        fk__event_notify(&channel->head, FK__FLUSH);
    }
    free_removed(channel);
}

static void wake(fk__channel *channel)
{
    const fk__transport *transport = fk__transport_of(channel);

    channel->wake_wanted = channel->waking = false;
    if (transport->on_wake)
        transport->on_wake(&channel->head);
    for (fk_ctx *ctx = &channel->head; ctx && !channel->pauses && !channel->closing;
         ctx = fk__after(ctx))
        fk__event_notify(ctx, FK__RESUME);
    fk__channel_settle_later(channel);
}

static void attend(void *arg)
{
    fk__channel *channel = arg;

    if (channel->ended)
        end(channel);
    else if (channel->wake_wanted)
        wake(channel);
    else
        settle(channel);
}

static void meet_deadlines(void *arg)
{
    fk__channel *channel = arg;
    fk_time now = fk_loop_now(channel->loop);

    for (fk_ctx *ctx = &channel->head; ctx && !channel->ended; ctx = fk__after(ctx)) {
        if (ctx->deadline <= now) {
            ctx->deadline = FK_NEVER;
            fk__event_notify(ctx, FK__DEADLINE);
        } else if (ctx->deadline != FK_NEVER) {
            fk__timer_hasten(channel->loop, &channel->timer, ctx->deadline);
        }
    }
}

static void evict(fk__registration *resident, bool at_once)
{
    fk__channel *channel = (fk__channel *)resident;

    (at_once ? fk_abort : fk_close)(&channel->head);
}

int fk__channel_new(fk__channel **out, fk_loop *loop, const fk__transport *transport,
                    const void *cfg)
{
    fk__channel *channel =
        calloc(1, offsetof(fk__channel, head) + FK__STATE_OFFSET + transport->handler.state_size);
    if (!channel)
        return -ENOMEM;
    *channel = (fk__channel){
        .resident.evict = evict,
        .loop = loop,
        .task = { .run = attend, .arg = channel },
        .timer = { .run = meet_deadlines, .arg = channel },
    };
    fk__context_init_head(channel, transport, cfg);

    int err = fk__loop_register(loop, &channel->resident);
    if (err)
        free(channel);
    else
        *out = channel;
    return err;
}

static int add_all(fk__channel *channel, const fk_stage *stages, int (*add)(fk_ctx *, fk_stage))
{
    int err = 0;

    for (const fk_stage *stage = stages; stage && stage->handler && !err; stage++)
        err = add(&channel->head, *stage);
    if (err)
        fk_abort(&channel->head);
    return err;
}

int fk__channel_add(fk__channel *channel, const fk_stage *stages)
{
    return add_all(channel, stages, fk_pipeline_add_last);
}

int fk__channel_add_borrowed(fk__channel *channel, const fk_stage *stages)
{
    return add_all(channel, stages, fk__pipeline_add_borrowed);
}

void fk__channel_activate(fk__channel *channel)
{
    if (channel->closing)
        return;
    channel->active = true;
    fk__completions_activate(channel);
    fk_fire_active(&channel->head);
}
