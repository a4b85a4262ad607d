/* The codec as a handler: the life of a connection, its deadlines and its end. */
#include "lib/http/access.h"
#include "lib/http/held.h"
#include "lib/http/inbound.h"
#include "lib/http/outbound.h"
#include "lib/http/refusal.h"
#include "lib/http/saved.h"
#include "lib/http/throttle.h"

#include <fyke/chain.h>
#include <fyke/file.h>
#include <fyke/log.h>
#include <fyke/socket.h>

#include <errno.h>
#include <inttypes.h>

/* Whether the next move is the client's: no earlier request is waiting for its answer. */
static bool waits_for_client(const struct http_connection *conn)
{
    return conn->phase != HTTP_DEAF && http_open_count(conn) <= (http_in_body(conn) ? 1 : 0);
}

/* Whether answers are owed to a client that may be waiting for them, or may have left. */
static bool owes_silent_client(const fk_ctx *ctx, const struct http_connection *conn)
{
    return conn->hung_up && http_open_count(conn) > 0 &&
           http_options(ctx).answer_timeout != FK_NEVER;
}

static void await_probe(fk_ctx *ctx)
{
    fk_set_deadline(ctx, http_options(ctx).answer_timeout / HTTP_PROBES);
}

/* A deadline that has become irrelevant is left to run out, which is cheaper than cancelling it. */
static void restart_deadline(fk_ctx *ctx, struct http_connection *conn)
{
    if (conn->starved)
        return;
    if (owes_silent_client(ctx, conn)) {
        conn->probes = 0;
        await_probe(ctx);
        return;
    }
    if (!waits_for_client(conn))
        return;
    fk_http_options options = http_options(ctx);
    if (conn->phase == HTTP_BETWEEN_REQUESTS)
        fk_set_deadline(ctx, options.idle_timeout);
    else
        fk_set_deadline(ctx, http_in_body(conn) ? options.body_timeout : options.head_timeout);
}

/* Follows every change of state, and acts on it. During a write, that is left to the writer. */
static void settle(fk_ctx *ctx, struct http_connection *conn)
{
    if (conn->sending)
        return;
    if (http_open_count(conn) > 0)
        fk__http_send_due(ctx, conn);
    if (conn->paused && (conn->phase == HTTP_DEAF || !fk__http_is_congested(ctx, conn))) {
        conn->paused = false;
        fk_resume(ctx);
    }
    if (conn->has_throttle)
        fk__http_throttle_review(ctx, conn);
    if (conn->phase == HTTP_DEAF) {
        if (!conn->refusal)
            fk__http_drop_partial(conn);
        if (http_open_count(conn) == 0)
            fk_close(ctx);
    }
}

/* Reads no more. A request that has begun is refused, and earlier ones still get their answers. */
static void cut_off(fk_ctx *ctx, struct http_connection *conn, enum http_verdict verdict)
{
    if (conn->phase == HTTP_IN_HEAD)
        fk__http_skim_head(ctx, conn, fk_pending_bytes(ctx));
    http_stop_skimming(conn);
    if (conn->phase == HTTP_BETWEEN_REQUESTS)
        http_stop_reading(conn);
    else if (conn->phase != HTTP_DEAF)
        fk__http_reject(ctx, conn, verdict);
    settle(ctx, conn);
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    struct http_connection *conn = fk_state(ctx);
    conn->oldest = conn->next = HTTP_FIRST_ID;
    fk_limit_input(ctx, SIZE_MAX); /* the parsers have limits, and say which one was passed */
    restart_deadline(ctx, conn);
    return fk__http_access_open(ctx, conn);
}

static void on_removed(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);
    fk__http_drop_partial(conn);
    fk__http_held_drop(&conn->held, conn->oldest, conn->next);
    if (conn->has_throttle)
        fk__http_throttle_free(ctx, conn);
    if (conn->logged)
        fk__http_access_close(ctx);
}

/* How many strides of its body the request being gathered has made, counted from 1; or 0. */
static size_t strides(const struct http_connection *conn)
{
    bool gathering = conn->phase == HTTP_GATHERING_BODY;
    return gathering ? 1 + fk_buf_len(&conn->partial->gathered) / HTTP_BODY_STRIDE : 0;
}

/* A trickle buys no time for a head, nor for a body that takes memory. */
static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    struct http_connection *conn = fk_state(ctx);
    bool head_had_begun = conn->phase == HTTP_IN_HEAD;
    size_t strides_before = strides(conn);
    uint32_t oldest = conn->oldest;

    conn->decoding = true;
    size_t used = fk__http_read(ctx, conn, in);
    conn->decoding = false;

    if (conn->draining && conn->phase == HTTP_BETWEEN_REQUESTS && used == in.len)
        http_stop_reading(conn);
    settle(ctx, conn);

    /* With another request at hand, the next call sets the deadline. */
    bool goes_on = used > 0 && used < in.len && conn->phase == HTTP_BETWEEN_REQUESTS;
    bool has_moved = strides_before ? strides(conn) != strides_before : used > 0 || !head_had_begun;
    if (!goes_on && (has_moved || conn->oldest != oldest))
        restart_deadline(ctx, conn);
    return (ssize_t)used;
}

static size_t held_input(fk_ctx *ctx)
{
    const struct http_connection *conn = fk_state(ctx);
    return conn->partial ? fk__http_partial_size(conn->partial) : 0;
}

/* Bare bytes would be taken for part of a response, whose framing they lack. */
static void pass_on(fk_ctx *ctx, const struct http_connection *conn, fk_msg msg)
{
    bool is_bare = FK_AS(fk_bytes, msg) || FK_AS(fk_chain, msg) || FK_AS(fk_file_region, msg);

    if (is_bare && http_open_count(conn) > 0) {
        fk_log(FK_LOG_ERROR, "http: a body must be in a fk_http_response or fk_http_chunk, not %s",
               msg.type->name);
        fk_fail(ctx, -EINVAL);
    } else {
        fk_write(ctx, msg);
    }
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct http_connection *conn = fk_state(ctx);
    uint32_t oldest = conn->oldest;

    if (msg.type == &fk_http_response_type) {
        fk__http_respond(ctx, conn, msg.body);
    } else if (msg.type == &fk_http_chunk_type) {
        fk__http_respond_more(ctx, conn, msg.body);
    } else {
        pass_on(ctx, conn, msg);
        return;
    }
    settle(ctx, conn);
    if (conn->oldest != oldest && !conn->decoding)
        restart_deadline(ctx, conn);
}

static size_t held_output(fk_ctx *ctx)
{
    const struct http_connection *conn = fk_state(ctx);
    return fk__http_held_size(conn->held);
}

static void note_hangup(fk_ctx *ctx, struct http_connection *conn)
{
    conn->hung_up = true;
    if (owes_silent_client(ctx, conn))
        restart_deadline(ctx, conn);
}

static void on_input_end(fk_ctx *ctx)
{
    cut_off(ctx, fk_state(ctx), HTTP_TRUNCATED);
    note_hangup(ctx, fk_state(ctx));
}

/* A channel that is paused learns of the end of its input only in this way. */
static void on_event(fk_ctx *ctx, fk_msg event)
{
    if (FK_AS(fk_hangup, event))
        note_hangup(ctx, fk_state(ctx));
    fk_fire_event(ctx, event);
}

/* On an open channel, -ENOMEM means that input could not be stored, or has had to make way. */
static void on_error(fk_ctx *ctx, int err)
{
    if (err == -ENOMEM && fk_is_open(ctx))
        cut_off(ctx, fk_state(ctx), HTTP_NO_MEMORY);
    else
        fk_fire_error(ctx, err);
}

/* Input that is under way, or that a pause has kept back, comes first: on_decode() ends it then. */
static void on_drain(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);
    conn->draining = true;
    if (conn->phase == HTTP_BETWEEN_REQUESTS && fk_pending_bytes(ctx).len == 0) {
        /* A request may be on its way. It would fail, and its answer can announce the close. */
        if (http_open_count(conn) == 0)
            fk_set_deadline(ctx, FK_SECONDS(HTTP_LAST_REQUEST_SECONDS));
        else
            http_stop_reading(conn);
    }
    settle(ctx, conn);
    fk_fire_drain(ctx);
}

static void on_close(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);
    conn->abandoned = true;
    http_stop_skimming(conn);
    http_stop_reading(conn);
    settle(ctx, conn);
}

/*
 * A body that has yet to be read is not lost with its client. Output that the client is slow to
 * take is the socket's to time out.
 */
static void probe_client(fk_ctx *ctx, struct http_connection *conn)
{
    bool is_sending = fk_queued_output(ctx) > fk__http_held_size(conn->held);

    conn->probes = is_sending ? 0 : conn->probes + 1;
    if (!waits_for_client(conn) && fk_probe_peer(ctx) == FK_PEER_GONE) {
        fk_fail(ctx, -ECONNRESET);
    } else if (conn->probes < HTTP_PROBES) {
        await_probe(ctx);
    } else {
        fk_log(FK_LOG_WARN, "http: giving up on request %" PRIu32 ": no handler has answered it",
               conn->oldest);
        fk__http_drop_partial(conn);
        fk__http_refuse(conn, conn->oldest, HTTP_ANSWER_OVERDUE);
        settle(ctx, conn);
    }
}

static void on_deadline(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);
    if (conn->starved) {
        conn->starved = false;
        fk_resume(ctx);
        restart_deadline(ctx, conn);
        return;
    }
    if (http_is_skimming(conn)) {
        http_stop_skimming(conn);
        settle(ctx, conn);
    }
    if (owes_silent_client(ctx, conn)) {
        probe_client(ctx, conn);
        return;
    }
    if (!waits_for_client(conn))
        return;
    if (fk_is_paused(ctx))
        restart_deadline(ctx, conn);
    else
        cut_off(ctx, conn, http_in_body(conn) ? HTTP_BODY_OVERDUE : HTTP_HEAD_OVERDUE);
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    return fk__http_save(ctx, fk_state(ctx), state);
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct http_connection *conn = fk_state(ctx);
    int err = fk__http_restore(ctx, conn, state);

    if (err == -ENOMEM)
        cut_off(ctx, conn, HTTP_NO_MEMORY);
    else if (conn->starved)
        fk_pause(ctx);
    if (!err && http_open_count(conn) > 0 && fk_probe_peer(ctx) != FK_PEER_SENDING)
        note_hangup(ctx, conn);
    return err == -ENOMEM ? 0 : err;
}

static void copy_options(fk_copier *copier, void *config)
{
    fk_http_options *options = config;

    options->refusal_fields = fk_copy_texts(copier, options->refusal_fields);
}

static const fk_handler codec = {
    .name = "http",
    .config_size = sizeof(fk_http_options),
    .copy_config = copy_options,
    .state_size = sizeof(struct http_connection),
    .on_added = on_added,
    .on_removed = on_removed,
    .on_decode = on_decode,
    .held_input = held_input,
    .on_input_end = on_input_end,
    .on_event = on_event,
    .on_drain = on_drain,
    .on_error = on_error,
    .on_write = on_write,
    .on_close = on_close,
    .held_output = held_output,
    .on_deadline = on_deadline,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = HTTP_STATE_VERSION,
};

fk_stage fk_http_server(const fk_http_options *options)
{
    return (fk_stage){ .handler = &codec, .cfg = options };
}
