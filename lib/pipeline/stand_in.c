/* Running an offloaded handler in a pipeline of its own. */
#include "lib/pipeline/stand_in.h"

#include "lib/pipeline/edit.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

enum { DEADLINE_UNCHANGED = -1 };

static_assert(offsetof(fk__stand_in, head_driver) == offsetof(fk__channel, head) + sizeof(fk_ctx),
              "a driver follows its context");

static fk__stand_in *stand_in_of(const fk_ctx *ctx)
{
    return (fk__stand_in *)ctx->channel;
}

static void note(fk_ctx *head, const fk__event *event)
{
    fk__stand_in *stand_in = stand_in_of(head);
    fk__channel *channel = &stand_in->channel;
    bool outbound = FK__BIT(event->kind) & FK__OUTBOUND;

    if ((outbound && channel->closing) || (stand_in->lost && event->kind != FK__INACTIVE))
        return;
    int err = fk__mailbox_put(&stand_in->output, event);
    if (err) {
        stand_in->lost = true;
        fk_fail(head, err);
    } else if (event->kind == FK__CLOSE) {
        channel->closing = true;
    } else if (outbound && !channel->unwritable && stand_in->output.weight > FK__MAILBOX_FULL) {
        stand_in->overflowed = channel->unwritable = true;
        fk_fire_writability(head, false);
    }
}

static int descriptor(const fk_ctx *head)
{
    return stand_in_of(head)->fd;
}

static const fk__transport transport = { .handler.name = "stand-in", .descriptor = descriptor };

int fk__stand_in_open(fk__stand_in *stand_in, const fk_ctx *real, fk_stage stage)
{
    fk__channel *channel = &stand_in->channel;

    *channel = (fk__channel){ .resident.slot = real->channel->resident.slot,
                              .loop = real->channel->loop,
                              .off_loop = true };
    fk__context_init_head(channel, &transport, NULL);
    channel->head.mask = FK__INBOUND | FK__OUTBOUND;
    channel->head.driven = true;
    stand_in->head_driver = note;

    fk_ctx *ctx = stand_in->ctx = fk__context_new(&channel->head, stage);
    if (!ctx)
        return -ENOMEM;
    ctx->generation = real->generation;
    ctx->deadline = DEADLINE_UNCHANGED;
    return 0;
}

void fk__stand_in_close(fk__stand_in *stand_in)
{
    free(stand_in->ctx);
}

void fk__stand_in_mirror(fk__stand_in *stand_in, const fk__channel *real)
{
    const fk__transport *real_transport = fk__transport_of(real);

    stand_in->fd = real_transport->descriptor ? real_transport->descriptor(&real->head) : -1;
    stand_in->channel.closing = real->closing;
    stand_in->channel.unwritable = real->unwritable;
    stand_in->channel.faulted = real->faulted;
    stand_in->overflowed = false;
}

/* Does for the handler's marks what the loop would do after a call. */
static void settle(fk__stand_in *stand_in)
{
    fk_ctx *ctx = stand_in->ctx;

    while (stand_in->channel.waking) {
        stand_in->channel.waking = false;
        fk__event_notify(ctx, FK__RESUME);
    }
    if (ctx->deadline != DEADLINE_UNCHANGED) {
        stand_in->delay = ctx->deadline;
        stand_in->deadlines++;
        ctx->deadline = DEADLINE_UNCHANGED;
    }
}

void fk__stand_in_start(fk__stand_in *stand_in)
{
    if (stand_in->started)
        return;
    stand_in->started = true;

    int err = fk__context_start(stand_in->ctx);
    if (err)
        fk_fail(stand_in->ctx, err);
    settle(stand_in);
}

void fk__stand_in_deliver(fk__stand_in *stand_in, const fk__event *event)
{
    if (event->kind == FK__REMOVED)
        fk__context_remove(stand_in->ctx);
    else if (event->kind != FK__DEADLINE)
        fk__event_pass(&stand_in->channel.head, event);
    else if ((unsigned)event->value == stand_in->deadlines)
        fk__event_notify(stand_in->ctx, FK__DEADLINE);
    settle(stand_in);
}
