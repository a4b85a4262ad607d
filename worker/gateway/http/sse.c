#include "worker/gateway/http/sse.h"

#include "worker/gateway/http/cors.h"
#include "worker/gateway/http/event.h"

void feed_begin(fk_ctx *ctx, uint32_t id, const char *origin)
{
    fk_http_header headers[2 + CORS_MAX_HEADERS] = {
        { FK_LIT("Cache-Control"), FK_LIT("no-store") },
        { FK_LIT("X-Accel-Buffering"), FK_LIT("no") },
    };
    size_t count = 2 + cors_put_headers(headers + 2, origin);

    fk_http_respond(ctx, &(fk_http_response){ .id = id,
                                              .content_type = "text/event-stream",
                                              .headers = headers,
                                              .header_count = count,
                                              .body_follows = true });
}

void feed_send(fk_ctx *ctx, uint32_t id, fk_bytes data, bool last)
{
    fk_http_chunk chunk = { .id = id, .data = data, .last = last };

    fk_write(ctx, FK_MSG(fk_http_chunk, &chunk));
}

void feed_end_with_error(fk_ctx *ctx, uint32_t id, fk_bytes name, const char *reason)
{
    fk_buf event = { 0 };

    event_put(&event, "error", name, reason);
    feed_send(ctx, id, event.failed ? FK_LIT("") : fk_buf_bytes(&event), true);
    fk_buf_clear(&event);
    fk_close(ctx);
}
