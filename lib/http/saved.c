/* Unconsumed input moves with the pipeline, and is parsed again from its start. */
#include "lib/http/saved.h"

#include "lib/http/access.h"
#include "lib/http/partial.h"
#include "lib/http/throttle.h"

#include <fyke/migration.h>

#include <errno.h>

static void save_request(const fk_http_request *request, fk_buf *state)
{
    fk_save_bytes(state, request->method);
    fk_save_bytes(state, request->path);
    fk_save_bytes(state, request->query);
    fk_save_number(state, request->header_count);
    for (size_t i = 0; i < request->header_count; i++) {
        fk_save_bytes(state, request->headers[i].name);
        fk_save_bytes(state, request->headers[i].value);
    }
}

static void save_body(const struct http_partial *partial, fk_buf *state)
{
    fk_save_number(state, partial->body.step);
    fk_save_number(state, partial->body.left);
    fk_save_number(state, partial->body.room);
    fk_save_number(state, partial->body.trailer_room);
    if (partial->request.type) {
        save_request(partial->request.body, state);
        /* What is saved after it must not make the state double. */
        fk_buf_reserve(state, fk_buf_len(&partial->gathered) + HTTP_BODY_STRIDE);
        fk_save_bytes(state, fk_buf_bytes(&partial->gathered));
    }
}

int fk__http_save(const fk_ctx *ctx, const struct http_connection *conn, fk_buf *state)
{
    if (conn->held || conn->refusal || conn->abandoned ||
        (conn->has_throttle && fk__http_throttle_is_on(ctx)))
        return -EAGAIN;

    fk_save_number(state, HTTP_STATE_VERSION);
    fk_save_number(state, conn->oldest);
    fk_save_number(state, conn->next);
    fk_save_number(state, conn->head_requests);
    fk_save_number(state, conn->requests_in_1_0);
    fk_save_number(state, conn->phase);
    fk_save_number(state, conn->blank_bytes);
    fk_save_number(state, conn->ending);
    fk_save_number(state, conn->owes_continue);
    fk_save_number(state, conn->mid_response);
    fk_save_number(state, conn->starved);
    fk_save_number(state, conn->may_switch);
    fk__http_access_save(ctx, state);
    if (http_in_body(conn))
        save_body(conn->partial, state);
    return 0;
}

static int restore_gathered(const fk_ctx *ctx, struct http_connection *conn, fk_saved *saved)
{
    fk_http_header fields[HTTP_MAX_FIELDS];
    fk_http_request request = {
        .id = http_newest(conn), .headers = fields, .body = FK_LIT(""), .body_follows = true
    };

    request.method = fk_restore_bytes(saved);
    request.path = fk_restore_bytes(saved);
    request.query = fk_restore_bytes(saved);
    request.header_count = fk_restore_number(saved);
    if (request.header_count > HTTP_MAX_FIELDS)
        return -EPROTO;
    for (size_t i = 0; i < request.header_count; i++) {
        fields[i].name = fk_restore_bytes(saved);
        fields[i].value = fk_restore_bytes(saved);
    }
    int err = fk_msg_keep(&conn->partial->request, FK_MSG(fk_http_request, &request));
    return !err && fk__http_gather(ctx, conn->partial, fk_restore_bytes(saved)) ? 0 : -ENOMEM;
}

static int restore_body(const fk_ctx *ctx, struct http_connection *conn, fk_saved *saved)
{
    struct http_partial *partial = fk__http_need_partial(conn);
    if (!partial)
        return -ENOMEM;

    partial->body.step = (enum http_body_step)fk_restore_number(saved);
    partial->body.left = fk_restore_number(saved);
    partial->body.room = fk_restore_number(saved);
    partial->body.trailer_room = fk_restore_number(saved);
    return conn->phase == HTTP_GATHERING_BODY ? restore_gathered(ctx, conn, saved) : 0;
}

int fk__http_restore(const fk_ctx *ctx, struct http_connection *conn, fk_bytes state)
{
    fk_saved saved = { .rest = state };
    if (fk_restore_number(&saved) != HTTP_STATE_VERSION)
        return -EPROTO;

    uint32_t oldest = (uint32_t)fk_restore_number(&saved);
    uint32_t next = (uint32_t)fk_restore_number(&saved);
    if (next - oldest > HTTP_WINDOW)
        return -EPROTO;

    conn->oldest = oldest;
    conn->next = next;
    conn->head_requests = fk_restore_number(&saved);
    conn->requests_in_1_0 = fk_restore_number(&saved);
    conn->phase = (uint8_t)fk_restore_number(&saved);
    conn->blank_bytes = (uint8_t)fk_restore_number(&saved);
    conn->ending = fk_restore_number(&saved);
    conn->owes_continue = fk_restore_number(&saved);
    conn->mid_response = fk_restore_number(&saved);
    conn->starved = fk_restore_number(&saved);
    conn->may_switch = fk_restore_number(&saved);
    fk__http_access_restore(ctx, &saved);

    int err = http_in_body(conn) ? restore_body(ctx, conn, &saved) : 0;
    return err || fk_restored_all(&saved) ? err : -EPROTO;
}
