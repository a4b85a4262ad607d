/* Sends responses in the order of their requests. */
#ifndef LIB_HTTP_OUTBOUND_H
#define LIB_HTTP_OUTBOUND_H

#include "lib/http/connection.h"
#include "lib/http/verdict.h"

/* Each sends what the application wrote, or holds it until its turn, or logs and drops it. */
void fk__http_respond(fk_ctx *ctx, struct http_connection *conn, const fk_http_response *response);
void fk__http_respond_more(fk_ctx *ctx, struct http_connection *conn, const fk_http_chunk *chunk);

/* Makes a refusal the answer to a request, and the connection's last. Sends nothing yet. */
void fk__http_refuse(struct http_connection *conn, uint32_t id, enum http_verdict verdict);

/* Sends everything whose turn has come. */
void fk__http_send_due(fk_ctx *ctx, struct http_connection *conn);

/* Whether so much is waiting that another request should not be read. */
bool fk__http_is_congested(const fk_ctx *ctx, const struct http_connection *conn);

#endif
