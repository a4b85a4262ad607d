/* The memory of a request that has not all arrived follows what comes, not what is promised. */
#include "lib/http/partial.h"

#include <sys/param.h>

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

/* How much room to reserve for `len` bytes that have just been read. */
static size_t room_wanted(const struct http_partial *partial, size_t len)
{
    uint64_t to_come = partial->body.step == HTTP_BODY_COUNTED ? partial->body.left : 0;
    bool trusted = len > 0 && to_come / TRUST_FACTOR < fk_buf_len(&partial->gathered) + len;

    return len + (trusted ? (size_t)to_come : 0);
}

size_t fk__http_gather_cost(const struct http_partial *partial, size_t len)
{
    const fk_buf *gathered = &partial->gathered;
    size_t wanted = room_wanted(partial, len);

    if (wanted <= (size_t)(gathered->limit - gathered->end))
        return 0;
    return fk_buf_len(gathered) + MAX(fk_buf_len(gathered), wanted);
}

/* A body that takes the last of the spare memory is refused, so bodies never hold up others. */
bool fk__http_gather(const fk_ctx *ctx, struct http_partial *partial, fk_bytes data)
{
    fk_buf *gathered = &partial->gathered;
    const fk_block *before = gathered->block;

    if (data.len > 0)
        fk_buf_reserve(gathered, room_wanted(partial, data.len));
    fk_buf_put(gathered, data);
    return !gathered->failed &&
           (gathered->block == before || fk_loop_spare_memory(fk_loop_of(ctx)) > 0);
}

size_t fk__http_partial_size(const struct http_partial *partial)
{
    const fk_http_request *request = FK_AS(fk_http_request, partial->request);
    if (!request)
        return 0;

    size_t size = request->method.len + request->path.len + request->query.len;
    for (size_t i = 0; i < request->header_count; i++)
        size +=
            sizeof(fk_http_header) + request->headers[i].name.len + request->headers[i].value.len;
    return size + (size_t)(partial->gathered.limit - partial->gathered.start);
}
