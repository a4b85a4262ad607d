/*
 * From bytes to requests. While it is called, or room is made, the application may answer or close,
 * and so free `conn->partial`: nothing that it is lent lives there, and the phase is checked
 * afterwards.
 */
#include "lib/http/inbound.h"

#include "lib/http/access.h"
#include "lib/http/outbound.h"
#include "lib/http/refusal.h"

#include <fyke/socket.h>

void fk__http_reject(const fk_ctx *ctx, struct http_connection *conn, enum http_verdict verdict)
{
    if (conn->partial)
        fk__http_skim_gathered(ctx, conn->partial);
    if (!http_in_body(conn))
        conn->next++; /* even a head that makes no sense has a place in the order */
    fk__http_refuse(conn, http_newest(conn), verdict);
}

/* Comes before the application sees the end of a request, so that its answer can say `close`. */
static void end_request(struct http_connection *conn, size_t input_left)
{
    conn->ending |= conn->draining && input_left == 0;
    conn->phase = conn->ending ? HTTP_DEAF : HTTP_BETWEEN_REQUESTS;
    conn->owes_continue = false;
    conn->blank_bytes = 0;
}

static void deliver_gathered(fk_ctx *ctx, struct http_connection *conn)
{
    struct http_partial *partial = conn->partial;
    conn->partial = NULL;

    fk_http_request request = *FK_AS(fk_http_request, partial->request);
    request.body_follows = false;
    request.body = fk_buf_len(&partial->gathered) ? fk_buf_bytes(&partial->gathered) : FK_LIT("");
    fk_fire_read(ctx, FK_MSG(fk_http_request, &request));
    fk__http_free_partial(partial);
}

static enum http_verdict read_body(fk_ctx *ctx, struct http_connection *conn, fk_bytes *in)
{
    struct http_partial *partial = conn->partial;
    fk_http_chunk chunk = { .id = http_newest(conn) };
    enum http_verdict verdict = fk__http_body_read(&partial->body, in, &chunk.data);
    if (verdict != HTTP_VALID)
        return verdict;

    bool gathering = conn->phase == HTTP_GATHERING_BODY;
    size_t cost = gathering ? fk__http_gather_cost(partial, chunk.data.len) : 0;
    if (cost > 0)
        fk_make_room(ctx, cost);
    if (conn->phase == HTTP_DEAF)
        return HTTP_VALID;
    if (gathering && !fk__http_gather(ctx, partial, chunk.data))
        return HTTP_NO_MEMORY;

    chunk.last = partial->body.step == HTTP_BODY_DONE;
    if (chunk.last) {
        end_request(conn, in->len);
        if (gathering)
            deliver_gathered(ctx, conn);
        fk__http_drop_partial(conn);
    }
    if (!gathering && (chunk.last || chunk.data.len > 0))
        fk_fire_read(ctx, FK_MSG(fk_http_chunk, &chunk));
    return HTTP_VALID;
}

static enum http_verdict start_streaming(fk_ctx *ctx, struct http_connection *conn,
                                         const fk_http_request *request,
                                         const struct http_terms *terms)
{
    conn->phase = HTTP_STREAMING_BODY;
    if (!fk__http_need_partial(conn))
        return HTTP_NO_MEMORY;
    conn->owes_continue = terms->expects_continue;
    fk_fire_read(ctx, FK_MSG(fk_http_request, request));
    return HTTP_VALID;
}

static enum http_verdict start_gathering(fk_ctx *ctx, struct http_connection *conn,
                                         const fk_http_request *request,
                                         const struct http_terms *terms)
{
    conn->phase = HTTP_GATHERING_BODY;
    fk_fire_event(ctx, FK_MSG(fk_http_request, request));
    if (conn->phase != HTTP_DEAF)
        fk_make_room(ctx, (size_t)terms->length);
    if (conn->phase == HTTP_DEAF)
        return HTTP_VALID;

    struct http_partial *partial = fk__http_need_partial(conn);
    if (!partial || fk_msg_keep(&partial->request, FK_MSG(fk_http_request, request)) < 0)
        return HTTP_NO_MEMORY;
    if (terms->length > fk_loop_spare_memory(fk_loop_of(ctx)))
        return HTTP_NO_MEMORY;
    conn->owes_continue = terms->expects_continue;
    return HTTP_VALID;
}

static bool body_is_at_hand(const struct http_terms *terms, fk_bytes in,
                            const fk_http_options *options)
{
    return !options->stream_bodies && !terms->chunked && !terms->expects_continue &&
           terms->length <= in.len;
}

/* `*in` is what follows the head. */
static enum http_verdict start_request(fk_ctx *ctx, struct http_connection *conn,
                                       struct http_head *head, fk_bytes *in,
                                       const fk_http_options *options)
{
    fk_http_request request;
    struct http_terms terms;
    enum http_verdict verdict = fk__http_interpret(head, &request, &terms);
    if (verdict != HTTP_VALID)
        return verdict;

    conn->upgrade_waits = request.may_switch && http_open_count(conn) > 0;
    if (conn->upgrade_waits)
        return HTTP_INCOMPLETE;
    if (conn->logged)
        fk__http_access_begin(ctx, conn->next, &request);
    if (terms.length > options->max_body)
        return HTTP_BODY_TOO_LARGE;

    conn->may_switch = request.may_switch;
    request.id = conn->next++;
    http_set_bit(&conn->requests_in_1_0, request.id, head->is_1_0);
    conn->ending = !terms.keep_alive;

    if (!request.body_follows || body_is_at_hand(&terms, *in, options)) {
        request.body = fk_slice(*in, 0, (size_t)terms.length);
        request.body_follows = false;
        *in = fk_skip(*in, request.body.len);
        end_request(conn, in->len);
        /* Not after a body, which some clients follow with an empty line. */
        if (!terms.keep_alive && terms.length == 0 && in->len == 0)
            fk_expect_no_input(ctx);
        fk_fire_read(ctx, FK_MSG(fk_http_request, &request));
        return HTTP_VALID;
    }
    verdict = options->stream_bodies ? start_streaming(ctx, conn, &request, &terms)
                                     : start_gathering(ctx, conn, &request, &terms);
    if (conn->partial)
        conn->partial->body = fk__http_body_start(&terms, options);
    return verdict;
}

/* Leaves the next request unread, until earlier ones have their answers. */
static enum http_verdict put_off(fk_ctx *ctx, struct http_connection *conn)
{
    conn->phase = HTTP_BETWEEN_REQUESTS;
    conn->paused = true;
    fk_pause(ctx);
    return HTTP_INCOMPLETE;
}

static enum http_verdict read_head(fk_ctx *ctx, struct http_connection *conn, fk_bytes *in,
                                   const fk_http_options *options)
{
    /* Noted before parsing, since even a refusal of HEAD has no body. */
    bool is_head = in->len >= 5 && memcmp(in->ptr, "HEAD ", 5) == 0;
    http_set_bit(&conn->head_requests, conn->next, is_head);
    conn->phase = HTTP_IN_HEAD;

    struct http_head head;
    struct http_head_scan scan = conn->partial ? conn->partial->scan : (struct http_head_scan){ 0 };
    enum http_verdict verdict = fk__http_parse_head(&head, &scan, *in, options);
    if (verdict == HTTP_INCOMPLETE) {
        if (!fk__http_need_partial(conn))
            return HTTP_NO_MEMORY;
        conn->partial->scan = scan;
    }
    if (verdict != HTTP_VALID)
        return verdict;

    fk__http_drop_partial(conn);
    fk_bytes rest = fk_skip(*in, head.size);
    verdict = start_request(ctx, conn, &head, &rest, options);
    if (verdict == HTTP_INCOMPLETE)
        return put_off(ctx, conn);
    if (verdict != HTTP_VALID)
        return verdict;
    if (conn->phase == HTTP_STREAMING_BODY)
        fk__http_skim_head(ctx, conn, *in); /* the body may yet be refused */
    *in = rest;
    return HTTP_VALID;
}

/* Some clients send an empty line after a body. That does not begin a request. */
static bool skip_blank_byte(struct http_connection *conn, fk_bytes *in)
{
    if (in->ptr[0] != "\r\n"[conn->blank_bytes % 2] ||
        conn->blank_bytes == 2 * HTTP_MAX_BLANK_LINES)
        return false;
    conn->blank_bytes++;
    *in = fk_skip(*in, 1);
    return true;
}

/* The wait has an end, because the input that waits may be what takes the memory. */
static bool waits_for_memory(fk_ctx *ctx, struct http_connection *conn)
{
    if (fk_loop_spare_memory(fk_loop_of(ctx)) > 0) {
        conn->memory_waits = 0;
        return false;
    }
    bool has_room = fk_make_room(ctx, 0);
    if (has_room || conn->phase == HTTP_DEAF)
        return conn->phase == HTTP_DEAF;
    if (conn->memory_waits == HTTP_MAX_MEMORY_WAITS)
        return false;
    conn->memory_waits++;
    conn->starved = true;
    fk_pause(ctx);
    fk_set_deadline(ctx, FK_MS(HTTP_MEMORY_WAIT_MS));
    return true;
}

/* The codec pauses only before a request, so one that has begun can always end. */
static enum http_verdict read_between_requests(fk_ctx *ctx, struct http_connection *conn,
                                               fk_bytes *in, const fk_http_options *options)
{
    bool may_be_http = !conn->may_switch || http_open_count(conn) == 0;

    if (may_be_http && skip_blank_byte(conn, in))
        return HTTP_VALID;
    if (fk__http_is_congested(ctx, conn))
        return put_off(ctx, conn);
    if (waits_for_memory(ctx, conn))
        return HTTP_INCOMPLETE;
    if (conn->blank_bytes % 2) {
        http_set_bit(&conn->head_requests, conn->next, false);
        return HTTP_BAD_LINE_END;
    }
    return read_head(ctx, conn, in, options);
}

/* A browser sends these, with its Origin after the part that is too long. */
static bool is_oversized_head(enum http_verdict verdict)
{
    return verdict == HTTP_TARGET_TOO_LONG || verdict == HTTP_FIELDS_TOO_LARGE ||
           verdict == HTTP_TOO_MANY_FIELDS;
}

/* `in` starts with the head. Returns how much of it is consumed. */
static size_t reject_head(fk_ctx *ctx, struct http_connection *conn, fk_bytes in,
                          enum http_verdict verdict)
{
    size_t used = fk__http_skim_head(ctx, conn, in);

    fk__http_reject(ctx, conn, verdict);
    if (http_is_skimming(conn) && is_oversized_head(verdict)) {
        fk_set_deadline(ctx, FK_SECONDS(HTTP_SKIM_SECONDS));
        return used;
    }
    http_stop_skimming(conn);
    return in.len;
}

size_t fk__http_read(fk_ctx *ctx, struct http_connection *conn, fk_bytes in)
{
    fk_http_options options = http_options(ctx);
    fk_bytes rest = in;
    enum http_verdict verdict = HTTP_VALID;
    bool in_body = http_in_body(conn);

    if (conn->phase == HTTP_BETWEEN_REQUESTS)
        verdict = read_between_requests(ctx, conn, &rest, &options);
    else if (conn->phase == HTTP_IN_HEAD)
        verdict = read_head(ctx, conn, &rest, &options);
    else if (in_body)
        verdict = read_body(ctx, conn, &rest);
    else if (http_is_skimming(conn))
        return fk__http_skim_more(ctx, conn->partial, in);

    if (verdict > HTTP_INCOMPLETE && !in_body)
        return reject_head(ctx, conn, in, verdict);
    if (verdict > HTTP_INCOMPLETE)
        fk__http_reject(ctx, conn, verdict);
    return conn->phase == HTTP_DEAF ? in.len : in.len - rest.len;
}
