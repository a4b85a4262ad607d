/* The far end of a pipeline, where events arrive that no handler took. */
#include "lib/pipeline/channel.h"

#include <fyke/log.h>

#include <errno.h>

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    fk_log(FK_LOG_DEBUG, "no handler read a message of type %s", msg.type->name);
}

/* Peers vanish all the time, and an operator can do nothing about it. */
static bool is_routine(const fk_ctx *ctx, int err)
{
    return ctx->channel->active && (err == -ECONNRESET || err == -EPIPE || err == -ETIMEDOUT);
}

static void on_error(fk_ctx *ctx, int err)
{
    fk_log(is_routine(ctx, err) ? FK_LOG_DEBUG : FK_LOG_WARN, "closing a channel: %s",
           strerror(-err));
    fk_close(ctx);
}

const fk_handler fk__tail = {
    .name = "end",
    .on_read = on_read,
    .on_input_end = fk_close,
    .on_error = on_error,
};
