/* The futures of a channel. One that asks for none pays nothing for them. */
#ifndef FYKE_COMPLETION_H
#define FYKE_COMPLETION_H

#include <fyke/future.h>
#include <fyke/handler.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Succeeds once the channel is connected, or a listener is bound. If it ends first, this fails with
 * the channel's error or -ECANCELED.
 */
fk_future *fk_when_active(fk_ctx *ctx);

/*
 * Succeeds when all that was written from `ctx` so far has reached the kernel. It fails with the
 * channel's error or -EPIPE if that will not happen, or if the channel is already closing. The
 * request travels as a message, which handlers must pass on in order with the others.
 */
fk_future *fk_when_written(fk_ctx *ctx);

/* Succeeds once the channel has ended: its socket is closed and its handlers are removed. */
fk_future *fk_when_closed(fk_ctx *ctx);

/*
 * Listens to any future of the loop on behalf of a handler: `then` is called only if the handler is
 * still there. If memory is short, the channel fails.
 */
void fk_then(fk_ctx *ctx, fk_future *future, void (*then)(fk_ctx *ctx, int result));

#ifdef __cplusplus
}
#endif

#endif
