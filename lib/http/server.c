/*
 * The HTTP server codec as a pipeline handler: its events, its deadline, how a connection ends, and
 * the state that moves to another worker. connection.h describes the states.
 *
 * A handler has one deadline. It serves as the memory retry, the wait for captured headers, the
 * probe of a half-closed client, or the idle, head or body timeout, in that order of precedence.
 */
#include "lib/http/access_log.h"
#include "lib/http/connection.h"
#include "lib/http/throttle.h"

#include <fyke/chain.h>
#include <fyke/log.h>
#include <fyke/socket.h>
#include <fyke/tls.h>

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

/* Increment when the saved fields change, or their enums do. Version 1 has no fixed length. */
enum { HTTP_STATE_VERSION = 2 };

enum {
    DRAIN_GRACE_SECONDS = 1, /* for an idle connection to begin a last request */
    PROBES = 60,             /* of a half-closed client, within answer_timeout */
};

/* Whether the codec is waiting for input, and the client is not waiting for a response. */
static bool waits_for_client(const struct http_connection *conn)
{
    return conn->read_state != HTTP_READ_STOPPED &&
           http_open_count(conn) <= (http_in_body(conn) ? 1 : 0);
}

/* A half-closed client may be waiting for its responses, or may be gone. Only a probe can tell. */
static bool needs_probes(const fk_ctx *ctx, const struct http_connection *conn)
{
    return conn->half_closed && http_open_count(conn) > 0 &&
           http_options(ctx).answer_timeout != FK_NEVER;
}

static void schedule_probe(fk_ctx *ctx)
{
    fk_set_deadline(ctx, http_options(ctx).answer_timeout / PROBES);
}

/* A deadline that has become irrelevant is left to run out, which is cheaper than cancelling it. */
static void restart_deadline(fk_ctx *ctx, struct http_connection *conn)
{
    if (conn->pause == HTTP_PAUSE_MEMORY)
        return;
    if (needs_probes(ctx, conn)) {
        conn->probes = 0;
        schedule_probe(ctx);
    } else if (waits_for_client(conn)) {
        fk_http_options options = http_options(ctx);
        fk_time timeout = http_in_body(conn) ? options.body_timeout : options.head_timeout;
        fk_set_deadline(ctx, conn->read_state == HTTP_READ_IDLE ? options.idle_timeout : timeout);
    }
}

/* Sends what has become ready, resumes reading, and closes after the last response. */
__attribute__((noinline)) static void advance_slow(fk_ctx *ctx, struct http_connection *conn)
{
    if (conn->in_write)
        return; /* the outer write will advance */
    fk__http_send_ready(ctx, conn);

    bool is_stopped = conn->read_state == HTTP_READ_STOPPED;
    if (http_is_paused_for_responses(conn) && (is_stopped || !fk__http_is_backlogged(ctx, conn)))
        http_resume(ctx, conn);
    fk__http_throttle_update(ctx, conn);
    if (is_stopped && !conn->error)
        fk__http_aggregator_free(&conn->aggregator);
    if (is_stopped && http_open_count(conn) == 0)
        fk_close(ctx);
}

/* Call after every change of state. An ordinary request leaves nothing to do. */
static inline void advance(fk_ctx *ctx, struct http_connection *conn)
{
    if (conn->pause != HTTP_PAUSE_NONE || conn->throttle != HTTP_THROTTLE_NONE ||
        conn->expects_continue || conn->pending || conn->read_state == HTTP_READ_STOPPED)
        advance_slow(ctx, conn);
}

/* Reads no more. A request that has begun fails, and earlier ones still get their responses. */
static void end_input(fk_ctx *ctx, struct http_connection *conn, enum http_error error)
{
    fk__http_abort_read(ctx, conn, error);
    advance(ctx, conn);
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    struct http_connection *conn = fk_state(ctx);
    conn->oldest = conn->next = HTTP_FIRST_ID;
    fk_limit_input(ctx, SIZE_MAX); /* the parser has its own limits, with better errors */
    restart_deadline(ctx, conn);

    int logged = fk__http_access_open(ctx);
    conn->logged = logged > 0;
    return MIN(logged, 0);
}

static void on_removed(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);
    fk__http_aggregator_free(&conn->aggregator);
    fk__http_pending_drop(&conn->pending, conn->oldest, conn->next);
    if (conn->throttle != HTTP_THROTTLE_NONE)
        fk__http_throttle_free(ctx, conn);
    if (conn->logged)
        fk__http_access_close(ctx);
}

/* A number that grows with each HTTP_BODY_PROGRESS of an aggregated body, from 1. Otherwise 0. */
static size_t body_progress(const struct http_connection *conn)
{
    bool is_aggregating = conn->read_state == HTTP_READ_BODY;
    return is_aggregating ? 1 + fk_buf_len(&conn->aggregator->body) / HTTP_BODY_PROGRESS : 0;
}

/* Trickled bytes do not restart the timeout of a head, or of a body that takes memory. */
static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    struct http_connection *conn = fk_state(ctx);
    bool was_in_head = conn->read_state == HTTP_READ_HEAD;
    size_t progress = body_progress(conn);
    uint32_t oldest = conn->oldest;

    conn->in_decode = true;
    size_t used = fk__http_read(ctx, conn, in);
    conn->in_decode = false;

    if (conn->shutdown == HTTP_SHUTDOWN_DRAIN && conn->read_state == HTTP_READ_IDLE &&
        used == in.len)
        http_stop_reading(conn);
    advance(ctx, conn);

    /* If another request follows in `in`, the next call sets the deadline. */
    bool has_more = used > 0 && used < in.len && conn->read_state == HTTP_READ_IDLE;
    bool has_progress = progress ? body_progress(conn) != progress : used > 0 || !was_in_head;
    if (!has_more && (has_progress || conn->oldest != oldest))
        restart_deadline(ctx, conn);
    return (ssize_t)used;
}

static size_t held_input(fk_ctx *ctx)
{
    const struct http_connection *conn = fk_state(ctx);
    return conn->aggregator ? fk__http_aggregator_size(conn->aggregator) : 0;
}

/* While a request is open, the client would take raw bytes for a part of its response. */
static void write_other(fk_ctx *ctx, const struct http_connection *conn, fk_msg msg)
{
    bool is_raw = FK_AS(fk_bytes, msg) || FK_AS(fk_chain, msg) || FK_AS(fk_file_region, msg);

    if (is_raw && http_open_count(conn) > 0) {
        fk_log(FK_LOG_ERROR, "http: a body must be in a fk_http_response or fk_http_chunk, not %s",
               msg.type->name);
        fk_fail(ctx, -EINVAL);
    } else {
        fk_write(ctx, msg);
    }
}

/* Responses end in order, so the newest deferred request stands for all the others. */
static void defer(struct http_connection *conn, uint32_t id)
{
    if (http_is_open(conn, id))
        conn->deferred = (uint8_t)MAX(conn->deferred, id - conn->oldest + 1);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct http_connection *conn = fk_state(ctx);
    uint32_t oldest = conn->oldest;

    if (msg.type == &fk_http_response_type) {
        fk__http_write_response(ctx, conn, msg.body);
    } else if (msg.type == &fk_http_chunk_type) {
        fk__http_write_chunk(ctx, conn, msg.body);
    } else if (msg.type == &fk_http_deferred_type) {
        defer(conn, FK_AS(fk_http_deferred, msg)->id);
        return;
    } else if (msg.type == &fk_http_streaming_type) {
        fk__http_stream_body(conn, msg.body);
        return;
    } else {
        write_other(ctx, conn, msg);
        return;
    }
    advance(ctx, conn);
    if (conn->oldest != oldest && !conn->in_decode) /* on_decode() does it once, at its end */
        restart_deadline(ctx, conn);
}

static size_t held_output(fk_ctx *ctx)
{
    const struct http_connection *conn = fk_state(ctx);
    return fk__http_pending_size(conn->pending);
}

static void set_half_closed(fk_ctx *ctx, struct http_connection *conn)
{
    conn->half_closed = true;
    if (needs_probes(ctx, conn))
        restart_deadline(ctx, conn);
}

static void on_input_end(fk_ctx *ctx)
{
    end_input(ctx, fk_state(ctx), HTTP_TRUNCATED);
    set_half_closed(ctx, fk_state(ctx));
}

/* A paused channel gets no on_input_end, but it does get fk_hangup. */
static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_tls_session *session = FK_AS(fk_tls_session, event);

    if (FK_AS(fk_hangup, event))
        set_half_closed(ctx, fk_state(ctx));
    else if (session && fk_equal(session->protocol, FK_LIT("h2")))
        fk__http_start_http2(ctx, fk_state(ctx));
    fk_fire_event(ctx, event);
}

/* On an open channel, -ENOMEM means that input could not be stored, or was evicted. */
static void on_error(fk_ctx *ctx, int err)
{
    if (err == -ENOMEM && fk_is_open(ctx))
        end_input(ctx, fk_state(ctx), HTTP_NO_MEMORY);
    else
        fk_fire_error(ctx, err);
}

/* If there is unread input, it is served first, and on_decode() stops reading after it. */
static void on_drain(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);

    if (conn->shutdown == HTTP_SHUTDOWN_NONE)
        conn->shutdown = HTTP_SHUTDOWN_DRAIN;
    if (conn->read_state == HTTP_READ_IDLE && fk_pending_bytes(ctx).len == 0) {
        /* Closing an idle connection at once would lose a request that is in flight. */
        if (http_open_count(conn) == 0)
            fk_set_deadline(ctx, FK_SECONDS(DRAIN_GRACE_SECONDS));
        else
            http_stop_reading(conn);
    }
    advance(ctx, conn);
    fk_fire_drain(ctx);
}

static void on_close(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);
    conn->shutdown = HTTP_SHUTDOWN_CLOSE;
    http_stop_capturing(conn);
    http_stop_reading(conn);
    advance(ctx, conn);
}

/*
 * A client that is gone fails the channel, unless the body that it sent is still being read. Probes
 * do not count while the socket has output queued: its own write timeout covers that.
 */
static void probe_client(fk_ctx *ctx, struct http_connection *conn)
{
    bool is_sending = fk_queued_output(ctx) > fk__http_pending_size(conn->pending);

    conn->probes = is_sending ? 0 : conn->probes + 1;
    if (!waits_for_client(conn) && fk_probe_peer(ctx) == FK_PEER_GONE) {
        fk_fail(ctx, -ECONNRESET);
    } else if (conn->probes < PROBES) {
        schedule_probe(ctx);
    } else {
        fk_log(FK_LOG_WARN, "http: giving up on request %" PRIu32 ": no handler has answered it",
               conn->oldest);
        fk__http_aggregator_free(&conn->aggregator);
        fk__http_fail_request(conn, conn->oldest, HTTP_ANSWER_TIMEOUT);
        advance(ctx, conn);
    }
}

static void on_deadline(fk_ctx *ctx)
{
    struct http_connection *conn = fk_state(ctx);

    if (conn->pause == HTTP_PAUSE_MEMORY) {
        http_resume(ctx, conn);
        restart_deadline(ctx, conn);
        return;
    }
    if (http_is_capturing(conn)) {
        http_stop_capturing(conn);
        advance(ctx, conn);
    }
    if (needs_probes(ctx, conn))
        probe_client(ctx, conn);
    else if (waits_for_client(conn) && fk_is_paused(ctx))
        restart_deadline(ctx, conn); /* the delay is the server's */
    else if (waits_for_client(conn))
        end_input(ctx, conn, http_in_body(conn) ? HTTP_BODY_TIMEOUT : HTTP_HEAD_TIMEOUT);
}

/* An incomplete head is unconsumed input: it moves with the pipeline, and is parsed again. */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct http_connection *conn = fk_state(ctx);
    if (conn->pending || conn->error || conn->shutdown == HTTP_SHUTDOWN_CLOSE ||
        http_is_throttled(conn) || conn->deferred > 0)
        return -EAGAIN;

    fk_save_number(state, HTTP_STATE_VERSION);
    fk_save_number(state, conn->oldest);
    fk_save_number(state, conn->next);
    fk_save_number(state, conn->head_requests);
    fk_save_number(state, conn->requests_in_1_0);
    fk_save_number(state, conn->read_state);
    fk_save_number(state, conn->blank_bytes);
    fk_save_number(state, conn->is_last);
    fk_save_number(state, conn->expects_continue);
    fk_save_number(state, conn->write_state);
    if (conn->write_state == HTTP_WRITE_FIXED_LENGTH) {
        const fk__http_body *body = FK_ATTRIBUTE(fk__http_body, ctx);
        fk_save_number(state, body->left);
        fk_save_number(state, (unsigned char)body->last_byte);
    }
    fk_save_number(state, conn->pause == HTTP_PAUSE_MEMORY);
    fk_save_number(state, conn->may_switch);
    fk__http_access_save(ctx, state);
    if (http_in_body(conn))
        fk__http_aggregator_save(conn->aggregator, state);
    return 0;
}

/* Returns 0, -EPROTO, or -ENOMEM with all restored but the request whose body was being read. */
static int restore(fk_ctx *ctx, struct http_connection *conn, fk_saved *saved)
{
    uint64_t version = fk_restore_number(saved);
    uint32_t oldest = (uint32_t)fk_restore_number(saved);
    uint32_t next = (uint32_t)fk_restore_number(saved);
    if (version < 1 || version > HTTP_STATE_VERSION || next - oldest > HTTP_MAX_OPEN)
        return -EPROTO;

    conn->oldest = oldest;
    conn->next = next;
    conn->head_requests = fk_restore_number(saved);
    conn->requests_in_1_0 = fk_restore_number(saved);
    conn->read_state = (enum http_read_state)fk_restore_number(saved);
    conn->blank_bytes = (uint8_t)fk_restore_number(saved);
    conn->is_last = fk_restore_number(saved);
    conn->expects_continue = fk_restore_number(saved);
    conn->write_state = (enum http_write_state)fk_restore_number(saved);
    if (conn->write_state == HTTP_WRITE_FIXED_LENGTH) {
        fk__http_body body = { .left = fk_restore_number(saved) };
        body.last_byte = (char)fk_restore_number(saved);
        if (fk_attribute_set(ctx, FK_MSG(fk__http_body, &body)) < 0)
            return -EPROTO;
    }
    conn->pause = fk_restore_number(saved) ? HTTP_PAUSE_MEMORY : HTTP_PAUSE_NONE;
    conn->may_switch = fk_restore_number(saved);
    fk__http_access_restore(ctx, saved);
    if (!http_in_body(conn))
        return 0;
    if (!fk__http_aggregator_get_or_create(&conn->aggregator))
        return -ENOMEM;
    return fk__http_aggregator_restore(ctx, conn->aggregator, http_newest(conn),
                                       conn->requests_in_1_0 & http_bit(http_newest(conn)) ? 10
                                                                                           : 11,
                                       conn->read_state == HTTP_READ_STREAM, saved);
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct http_connection *conn = fk_state(ctx);
    if (fk_restore_number(&(fk_saved){ .rest = state }) == HTTP_STATE_OF_HTTP2)
        return fk__http_replace_by_http2(ctx);

    fk_saved saved = { .rest = state };
    int err = restore(ctx, conn, &saved);
    if (err == -ENOMEM)
        end_input(ctx, conn, HTTP_NO_MEMORY);
    else if (err || !fk_restored_all(&saved))
        return -EPROTO;
    if (conn->pause == HTTP_PAUSE_MEMORY)
        fk_pause(ctx);
    if (http_open_count(conn) > 0 && fk_probe_peer(ctx) != FK_PEER_SENDING)
        set_half_closed(ctx, conn);
    return 0;
}

void fk__http_copy_options(fk_copier *copier, void *config)
{
    fk_http_options *options = config;

    options->error_fields = fk_copy_texts(copier, options->error_fields);
}

static const fk_handler *later_handler(const void *cfg, size_t index)
{
    const fk_http_options *options = cfg;

    return options && index == 0 ? options->http2 : NULL;
}

static const fk_handler codec = {
    .name = "http",
    .untimed = true,
    .config_size = sizeof(fk_http_options),
    .copy_config = fk__http_copy_options,
    .later_handler = later_handler,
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
    .oldest_state_version = 1,
};

fk_stage fk_http_server(const fk_http_options *options)
{
    return (fk_stage){ .handler = &codec, .cfg = options };
}
