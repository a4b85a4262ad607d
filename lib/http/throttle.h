/* Back-pressure for chunks that do not reach the socket, and so never make that unwritable. */
#ifndef LIB_HTTP_THROTTLE_H
#define LIB_HTTP_THROTTLE_H

#include "lib/http/connection.h"

/* Each follows a chunk's write, and may make the channel unwritable. */
void fk__http_throttle_held(fk_ctx *ctx, struct http_connection *conn);
void fk__http_throttle_discarded(fk_ctx *ctx, struct http_connection *conn,
                                 const fk_http_chunk *chunk);

/* The rest are for a connection that has a throttle. */

/* Has the channel made writable soon. */
void fk__http_throttle_lift(const fk_ctx *ctx);

/* Follows any change of state: more may now be waiting for the stopped stream. */
void fk__http_throttle_review(const fk_ctx *ctx, const struct http_connection *conn);

/* Whether a stream is stopped; and whether the next request is to wait for its end. */
bool fk__http_throttle_is_on(const fk_ctx *ctx);
bool fk__http_throttle_delays_requests(const fk_ctx *ctx);

void fk__http_throttle_free(fk_ctx *ctx, struct http_connection *conn);

#endif
