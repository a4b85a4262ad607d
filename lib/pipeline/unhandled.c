/* The far end of a pipeline, where events arrive that no handler took. */
#include "lib/pipeline/channel.h"

#include <fyke/log.h>

#include <errno.h>

void fk__unhandled_read(fk_ctx *head, fk_msg msg)
{
    (void)head;
    fk_log(FK_LOG_DEBUG, "no handler read a message of type %s", msg.type->name);
}

/* Peers vanish all the time, and an operator can do nothing about it. */
static bool is_routine(const fk_ctx *ctx, int err)
{
    return ctx->channel->active &&
           (err == -ECONNRESET || err == -ECONNABORTED || err == -EPIPE || err == -ETIMEDOUT);
}

void fk__unhandled_error(fk_ctx *head, int err)
{
    fk_log(is_routine(head, err) ? FK_LOG_DEBUG : FK_LOG_WARN, "closing a channel: %s",
           strerror(-err));
    head->channel->faulted = true;
    fk_close(head);
}
