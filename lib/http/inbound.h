/* Reads requests and hands them to the application. */
#ifndef LIB_HTTP_INBOUND_H
#define LIB_HTTP_INBOUND_H

#include "lib/http/connection.h"
#include "lib/http/verdict.h"

/*
 * Reads one request, or one piece of one, from `in`, which is not empty. Returns how many bytes it
 * consumed: 0 if it needs more of them, or has paused the channel.
 */
size_t fk__http_read(fk_ctx *ctx, struct http_connection *conn, fk_bytes in);

/* Refuses the request that is being read. */
void fk__http_reject(const fk_ctx *ctx, struct http_connection *conn, enum http_verdict verdict);

#endif
