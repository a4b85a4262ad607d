/* The codec's own error responses, with the headers that the application adds to them. */
#ifndef LIB_HTTP_REFUSAL_H
#define LIB_HTTP_REFUSAL_H

#include "lib/http/partial.h"

/*
 * Looks through a raw head, which may be malformed or cut short, and keeps the values of
 * `refusal_fields` in the connection's partial request. Returns how many bytes it is done with.
 * If it is left skimming, fk__http_skim_more() can go on from there.
 */
size_t fk__http_skim_head(const fk_ctx *ctx, struct http_connection *conn, fk_bytes head);
size_t fk__http_skim_more(const fk_ctx *ctx, struct http_partial *partial, fk_bytes in);

/* Keeps those values from the head of a gathered request, and frees that and its body. */
void fk__http_skim_gathered(const fk_ctx *ctx, struct http_partial *partial);

/* Whether a refusal waits for more of its request's head. */
static inline bool http_is_skimming(const struct http_connection *conn)
{
    return conn->partial && conn->partial->skim != HTTP_SKIM_DONE;
}

static inline void http_stop_skimming(struct http_connection *conn)
{
    if (conn->partial)
        conn->partial->skim = HTTP_SKIM_DONE;
}

/* The response to the oldest request. Its headers are in `room`. */
fk_http_response fk__http_refusal_for(fk_ctx *ctx, const struct http_connection *conn,
                                      enum http_verdict verdict,
                                      fk_http_header room[FK_HTTP_MAX_REFUSAL_HEADERS]);

#endif
