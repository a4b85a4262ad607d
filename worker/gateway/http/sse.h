/* The HTTP response that carries a stream's events. */
#ifndef WORKER_GATEWAY_HTTP_SSE_H
#define WORKER_GATEWAY_HTTP_SSE_H

#include <fyke/http.h>

/* `origin` is whose pages may read it, or NULL. */
void feed_begin(fk_ctx *ctx, uint32_t id, const char *origin);

void feed_send(fk_ctx *ctx, uint32_t id, fk_bytes data, bool last);

/* Sends an error event, since the SDK would not notice the end itself, and closes. */
void feed_end_with_error(fk_ctx *ctx, uint32_t id, fk_bytes name, const char *reason);

#endif
