/* Back-pressure for chunks that do not reach the socket, and so never make it unwritable. */
#ifndef LIB_HTTP_THROTTLE_H
#define LIB_HTTP_THROTTLE_H

#include "lib/http/connection.h"

/* Call after a chunk is queued or discarded. Either may make the channel unwritable. */
void fk__http_throttle_queued(fk_ctx *ctx, struct http_connection *conn);
void fk__http_throttle_discarded(fk_ctx *ctx, struct http_connection *conn,
                                 const fk_http_chunk *chunk);

/* Whether the throttle is keeping the channel unwritable. */
static inline bool http_is_throttled(const struct http_connection *conn)
{
    return conn->throttle == HTTP_THROTTLE_PENDING || conn->throttle == HTTP_THROTTLE_DISCARDING;
}

/* Call it after any change of state: more may be waiting for the stopped stream to end. */
void fk__http_throttle_update(const fk_ctx *ctx, const struct http_connection *conn);

/* Whether the next request should wait for the stopped stream to end. */
bool fk__http_throttle_delays_requests(const fk_ctx *ctx, const struct http_connection *conn);

/* These two are not for HTTP_THROTTLE_NONE. The first makes the channel writable soon. */
void fk__http_throttle_release(const fk_ctx *ctx);
void fk__http_throttle_free(fk_ctx *ctx, struct http_connection *conn);

#endif
