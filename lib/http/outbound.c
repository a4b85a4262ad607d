/*
 * The order of responses. A write can call the application back, which may write or close in turn,
 * so the state is brought up to date first, and what comes during the write is held.
 */
#include "lib/http/outbound.h"

#include "lib/http/access.h"
#include "lib/http/encoder.h"
#include "lib/http/held.h"
#include "lib/http/refusal.h"
#include "lib/http/status.h"
#include "lib/http/throttle.h"

#include <fyke/log.h>

#include <inttypes.h>

static struct http_occasion occasion_of(const struct http_connection *conn, uint32_t id)
{
    return (struct http_occasion){
        .is_head = conn->head_requests & http_bit(id),
        .is_1_0 = conn->requests_in_1_0 & http_bit(id),
        .is_last = conn->ending && id == http_newest(conn),
    };
}

/* Stops reading, and forgets the requests after this one, which is open or the newest. */
static void end_after(struct http_connection *conn, uint32_t id)
{
    if (id != http_newest(conn))
        conn->refusal = HTTP_VALID;
    fk__http_held_drop(&conn->held, id + 1, conn->next);
    conn->next = id + 1;
    http_stop_reading(conn);
}

static void finish_oldest(struct http_connection *conn)
{
    if (conn->held)
        fk__http_held_drop(&conn->held, conn->oldest, conn->oldest + 1);
    conn->oldest++;
    conn->mid_response = false;
}

static bool continue_is_due(const struct http_connection *conn)
{
    return conn->owes_continue && http_open_count(conn) == 1;
}

/* Output may have freed a stopped stream of what it waited for, or be waiting in TLS itself. */
static void note_output(const fk_ctx *ctx, struct http_connection *conn)
{
    conn->probes = 0;
    if (conn->has_throttle)
        fk__http_throttle_lift(ctx);
}

static void send_continue(fk_ctx *ctx, struct http_connection *conn)
{
    conn->owes_continue = false;
    note_output(ctx, conn);
    fk_write_bytes(ctx, FK_LIT("HTTP/1.1 100 Continue\r\n\r\n"));
}

static void log_response(fk_ctx *ctx, const struct http_connection *conn,
                         const fk_http_response *response)
{
    int status = response->status ? response->status : 200;
    bool has_body = http_sends_body(status, occasion_of(conn, conn->oldest));

    if (!http_is_interim(status))
        fk__http_access_answer(ctx, conn->oldest, status, has_body ? response->body.len : 0,
                               !has_body || !response->body_follows);
}

/* Gives the connection to the next handler. */
static void switch_protocols(fk_ctx *ctx, struct http_connection *conn,
                             const fk_http_response *response)
{
    finish_oldest(conn);
    fk__http_encode_response(ctx, response, (struct http_occasion){ 0 });
    fk_fire_event(ctx, FK_MSG(fk_http_response, response));
    fk_remove(ctx);
}

/* Why the oldest request cannot have this response, or HTTP_VALID. */
static enum http_verdict judge(const struct http_connection *conn, const fk_http_response *response)
{
    bool switches = response->status == HTTP_SWITCHING;
    const char *flaw = switches && !conn->may_switch ? "its request cannot switch protocols"
                                                     : fk__http_response_flaw(response);
    if (flaw) {
        fk_log(FK_LOG_ERROR, "http: sending 500 in place of a response: %s", flaw);
        return HTTP_INVALID_RESPONSE;
    }
    return switches && (conn->ending || conn->draining) ? HTTP_TOO_LATE_TO_SWITCH : HTTP_VALID;
}

static void report_status(const fk_ctx *ctx, int status)
{
    const fk_http_options *options = fk_config(ctx);
    if (options && options->on_status && !http_is_interim(status))
        options->on_status(status ? status : 200);
}

static void send_response(fk_ctx *ctx, struct http_connection *conn,
                          const fk_http_response *response)
{
    fk_http_response substitute;
    fk_http_header added[FK_HTTP_MAX_REFUSAL_HEADERS];
    enum http_verdict verdict = judge(conn, response);
    if (verdict != HTTP_VALID) {
        substitute = fk__http_refusal_for(ctx, conn, verdict, added);
        response = &substitute;
    }
    if (conn->logged)
        log_response(ctx, conn, response);
    if (response->status == HTTP_SWITCHING) {
        switch_protocols(ctx, conn, response);
        return;
    }

    report_status(ctx, response->status);
    struct http_occasion occasion = occasion_of(conn, conn->oldest);
    if (http_is_interim(response->status)) {
        if (occasion.is_1_0)
            return;
    } else if (response->body_follows && http_sends_body(response->status, occasion)) {
        conn->mid_response = true;
        if (continue_is_due(conn))
            send_continue(ctx, conn);
    } else {
        /* A client that is answered before it is told to continue may never send its body. */
        if (continue_is_due(conn)) {
            end_after(conn, conn->oldest);
            occasion.is_last = true;
        }
        finish_oldest(conn);
    }
    fk__http_encode_response(ctx, response, occasion);
}

static void send_chunk(fk_ctx *ctx, struct http_connection *conn, const fk_http_chunk *chunk)
{
    struct http_occasion occasion = occasion_of(conn, conn->oldest);
    if (conn->logged)
        fk__http_access_answer(ctx, conn->oldest, 0, chunk->data.len, chunk->last);
    if (chunk->last)
        finish_oldest(conn);
    fk__http_encode_chunk(ctx, chunk, occasion);
}

static void send_message(fk_ctx *ctx, struct http_connection *conn, fk_msg msg)
{
    note_output(ctx, conn);
    if (msg.type == &fk_http_response_type)
        send_response(ctx, conn, msg.body);
    else
        send_chunk(ctx, conn, msg.body);
}

/*
 * Once a response has begun, closing short of its end is the only way left to report a failure.
 * In HTTP/1.0 a close is the end, so it takes a reset.
 */
static void send_refusal(fk_ctx *ctx, struct http_connection *conn, enum http_verdict verdict)
{
    note_output(ctx, conn);
    if (conn->mid_response) {
        bool is_1_0 = occasion_of(conn, conn->oldest).is_1_0;
        end_after(conn, conn->oldest);
        finish_oldest(conn);
        if (is_1_0) {
            fk_flush(ctx);
            fk_abort(ctx);
        }
        return;
    }
    fk_http_header added[FK_HTTP_MAX_REFUSAL_HEADERS];
    fk_http_response response = fk__http_refusal_for(ctx, conn, verdict, added);
    send_response(ctx, conn, &response);
}

/* Returns false if the oldest request has nothing to send yet. */
static bool send_next(fk_ctx *ctx, struct http_connection *conn)
{
    fk_msg msg = fk__http_held_take(&conn->held, conn->oldest);
    if (msg.type) {
        send_message(ctx, conn, msg);
        fk_msg_drop(&msg);
    } else if (conn->refusal && http_open_count(conn) == 1 && !http_is_skimming(conn)) {
        send_refusal(ctx, conn, conn->refusal);
    } else if (conn->abandoned) {
        send_refusal(ctx, conn, HTTP_ABANDONED);
    } else if (continue_is_due(conn)) {
        send_continue(ctx, conn);
    } else {
        return false;
    }
    return true;
}

void fk__http_send_due(fk_ctx *ctx, struct http_connection *conn)
{
    conn->sending = true;
    while (http_open_count(conn) > 0 && send_next(ctx, conn))
        continue;
    conn->sending = false;
}

void fk__http_refuse(struct http_connection *conn, uint32_t id, enum http_verdict verdict)
{
    end_after(conn, id);
    fk__http_held_drop(&conn->held, id, id + 1);
    conn->refusal = (uint8_t)verdict;
}

/* The type of message that may follow this one for the same request, or NULL. */
static const fk_type *type_after(fk_msg msg)
{
    const fk_http_response *response = FK_AS(fk_http_response, msg);
    if (response && http_is_interim(response->status))
        return &fk_http_response_type;
    bool more = response ? response->body_follows : !FK_AS(fk_http_chunk, msg)->last;
    return more ? &fk_http_chunk_type : NULL;
}

static const fk_type *awaited_type(const struct http_connection *conn, uint32_t id)
{
    if (id - conn->oldest >= http_open_count(conn) || (conn->refusal && id == http_newest(conn)))
        return NULL;
    if (conn->held) {
        fk_msg newest = fk__http_held_newest(conn->held, id);
        if (newest.type)
            return type_after(newest);
    }
    return id == conn->oldest && conn->mid_response ? &fk_http_chunk_type : &fk_http_response_type;
}

static void send_or_hold(fk_ctx *ctx, struct http_connection *conn, uint32_t id, fk_msg msg)
{
    if (id == conn->oldest && !conn->sending) {
        conn->sending = true;
        send_message(ctx, conn, msg);
        conn->sending = false;
        return;
    }
    enum http_verdict verdict = fk__http_hold(&conn->held, id, msg);
    if (verdict != HTTP_VALID) {
        fk__http_drop_partial(conn);
        fk__http_refuse(conn, id, verdict);
    }
}

/* Ends the connection after a final response if that asks for it, or leaves no other way. */
static void decide_ending(struct http_connection *conn, const fk_http_response *response)
{
    bool ends_by_close = response->body_follows && occasion_of(conn, response->id).is_1_0;
    bool closes = response->close || ends_by_close;
    bool early = http_in_body(conn) && response->id == http_newest(conn);

    if (early && conn->phase == HTTP_STREAMING_BODY && response->body_follows)
        conn->ending |= closes; /* both bodies flow to their ends */
    else if (closes || (early && conn->phase == HTTP_GATHERING_BODY))
        end_after(conn, response->id);
}

void fk__http_respond(fk_ctx *ctx, struct http_connection *conn, const fk_http_response *response)
{
    if (awaited_type(conn, response->id) != &fk_http_response_type) {
        /* The application cannot know which requests an early end has cut off. */
        fk_log(conn->phase == HTTP_DEAF ? FK_LOG_DEBUG : FK_LOG_WARN,
               "http: dropping a response: request %" PRIu32 " is unknown or has its answer",
               response->id);
        return;
    }
    if (!http_is_interim(response->status))
        decide_ending(conn, response);
    send_or_hold(ctx, conn, response->id, FK_MSG(fk_http_response, response));
}

void fk__http_respond_more(fk_ctx *ctx, struct http_connection *conn, const fk_http_chunk *chunk)
{
    const fk_type *awaited = awaited_type(conn, chunk->id);
    if (awaited != &fk_http_chunk_type) {
        /* Chunks after the end are usual: the answer to HEAD, for one, ends with its head. */
        fk_log(awaited ? FK_LOG_WARN : FK_LOG_DEBUG,
               "http: dropping a chunk: request %" PRIu32 " has no response under way", chunk->id);
        fk__http_throttle_discarded(ctx, conn, chunk);
        return;
    }
    bool is_held = chunk->id != conn->oldest || conn->sending;
    send_or_hold(ctx, conn, chunk->id, FK_MSG(fk_http_chunk, chunk));
    if (is_held && !chunk->last)
        fk__http_throttle_held(ctx, conn);
}

bool fk__http_is_congested(const fk_ctx *ctx, const struct http_connection *conn)
{
    return http_open_count(conn) == HTTP_WINDOW || conn->mid_response ||
           ((conn->upgrade_waits || conn->may_switch) && http_open_count(conn) > 0) ||
           (conn->held && fk__http_held_size(conn->held) > HTTP_HELD_PAUSE) ||
           (conn->has_throttle && fk__http_throttle_delays_requests(ctx));
}
