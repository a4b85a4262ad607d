/* The memory of a request that has not all arrived follows what comes, not what is promised. */
#include "lib/http/partial.h"

/* A counted body gets room for the rest once that is less than this many times what has come. */
enum { TRUST_FACTOR = 8 };

struct http_partial *fk__http_need_partial(struct http_connection *conn)
{
    if (!conn->partial) {
        conn->partial = fk_alloc(sizeof *conn->partial);
        if (conn->partial)
            *conn->partial = (struct http_partial){ 0 };
    }
    return conn->partial;
}

void fk__http_free_partial(struct http_partial *partial)
{
    fk_msg_drop(&partial->request);
    fk_buf_clear(&partial->gathered);
    for (size_t i = 0; i < FK_HTTP_MAX_REFUSAL_FIELDS; i++)
        fk_drop(&partial->skimmed[i]);
    fk_free(partial);
}

void fk__http_drop_partial(struct http_connection *conn)
{
    if (conn->partial)
        fk__http_free_partial(conn->partial);
    conn->partial = NULL;
}

/* A body that takes the last of the spare memory is refused, so bodies never hold up others. */
bool fk__http_gather(const fk_ctx *ctx, struct http_partial *partial, fk_bytes data)
{
    fk_buf *gathered = &partial->gathered;
    const fk_block *before = gathered->block;
    uint64_t to_come = partial->body.step == HTTP_BODY_COUNTED ? partial->body.left : 0;

    if (data.len > 0 && to_come / TRUST_FACTOR < fk_buf_len(gathered) + data.len)
        fk_buf_reserve(gathered, data.len + (size_t)to_come);
    fk_buf_put(gathered, data);
    return !gathered->failed &&
           (gathered->block == before || fk_loop_spare_memory(fk_loop_of(ctx)) > 0);
}
