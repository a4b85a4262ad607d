/* A request that has not all arrived. */
#ifndef LIB_HTTP_PARTIAL_H
#define LIB_HTTP_PARTIAL_H

#include "lib/http/body.h"
#include "lib/http/connection.h"

/* How far a head has been searched for `refusal_fields`. */
enum http_skim { HTTP_SKIM_DONE, HTTP_SKIM_AT_LINE, HTTP_SKIM_PAST_LINE };

struct http_partial {
    struct http_head_scan scan;
    struct http_body body;
    fk_msg request; /* kept while its body is gathered */
    fk_buf gathered;
    enum http_skim skim;
    fk_bytes skimmed[FK_HTTP_MAX_REFUSAL_FIELDS]; /* kept values, in the order of their names */
};

/* The connection's own, made if it has none. NULL if memory is short. */
struct http_partial *fk__http_need_partial(struct http_connection *conn);

/* Frees the connection's own, if it has one; or one that has been taken from it. */
void fk__http_drop_partial(struct http_connection *conn);
void fk__http_free_partial(struct http_partial *partial);

/* How much new memory fk__http_gather() needs for that many bytes. */
size_t fk__http_gather_cost(const struct http_partial *partial, size_t len);

/* Adds the data that `partial->body` has just read. Returns false if memory is short. */
bool fk__http_gather(const fk_ctx *ctx, struct http_partial *partial, fk_bytes data);

/* The memory of the head and the body that are being gathered. */
size_t fk__http_partial_size(const struct http_partial *partial);

#endif
