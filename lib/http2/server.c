/*
 * The handler of an HTTP/2 connection: its events, its deadline, and the state that moves.
 * connection.h has a map of the other files.
 *
 * It replaces the HTTP/1.1 codec, under that one's name and with its options. The handlers after it
 * stay, for each stream to copy. They get no requests, and no event that would make them think that
 * the connection has none under way.
 */
#include "lib/http2/connection.h"

#include <fyke/http2.h>
#include <fyke/log.h>
#include <fyke/socket.h>

#include <errno.h>

#define NOTICE_PERIOD FK_SECONDS(1) /* for the answer to the PING that follows a first GOAWAY */
#define PROBE_INTERVAL FK_SECONDS(1)

/* A stream's handlers may close other streams, but no child is freed meanwhile. */
static void for_each_stream(struct http2_connection *conn, void (*visit)(struct http2_stream *))
{
    fk__child *child;

    LIST_FOREACH (child, &conn->children->list, link) {
        struct http2_stream *stream = fk_state(&child->channel.head);
        if (stream->conn)
            visit(stream);
    }
}

/* The deadline. It may run early, so a stream's start or end need not change it. */

static fk_time idle_deadline(const struct http2_connection *conn)
{
    return fk_time_after(conn->stream_count ? http2_now(conn) : conn->idle_since,
                         http_options(conn->ctx).idle_timeout);
}

static fk_time partial_deadline(const struct http2_connection *conn)
{
    return fk_time_after(conn->partial_since, http_options(conn->ctx).head_timeout);
}

static fk_time notice_deadline(const struct http2_connection *conn)
{
    return conn->shutdown == HTTP2_SHUTDOWN_NOTICE ? conn->notice_sent + NOTICE_PERIOD : FK_NEVER;
}

static void set_deadline(struct http2_connection *conn)
{
    fk_time now = http2_now(conn);
    fk_time next = MIN(MIN(idle_deadline(conn), partial_deadline(conn)), notice_deadline(conn));

    if (fk_peer_has_hung_up(conn->ctx))
        next = MIN(next, now + PROBE_INTERVAL);
    if (conn->shutdown == HTTP2_SHUTDOWN_CLOSED)
        next = FK_NEVER;
    fk_set_deadline(conn->ctx, next == FK_NEVER ? next : next - now);
}

static void on_deadline(fk_ctx *ctx)
{
    struct http2_connection *conn = fk_state(ctx);
    fk_time now = http2_now(conn);

    if (fk_peer_has_hung_up(ctx) && fk_probe_peer(ctx) == FK_PEER_GONE) {
        fk_fail(ctx, -ECONNRESET);
        return;
    }
    if (now >= partial_deadline(conn) && fk_is_paused(ctx))
        conn->partial_since = now; /* the delay is the server's */
    else if (now >= partial_deadline(conn))
        fk__http2_fail(conn, HTTP2_ENHANCE_YOUR_CALM, "a frame took too long to arrive");
    if (now >= notice_deadline(conn) || now >= idle_deadline(conn))
        fk__http2_go_away(conn, HTTP2_SHUTDOWN_FINAL, HTTP2_NO_ERROR, "");
    set_deadline(conn);
}

/* Input. */

static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    struct http2_connection *conn = fk_state(ctx);
    size_t used = fk__http2_read(conn, in);

    if (used > 0 && conn->input != HTTP2_INPUT_SETTINGS) {
        conn->partial_since = FK_NEVER;
    } else if (conn->partial_since == FK_NEVER) {
        conn->partial_since = http2_now(conn);
        set_deadline(conn);
    }
    return (ssize_t)used;
}

static void charge_memory(struct http2_connection *conn)
{
    size_t size = conn->decoder ? fk__hpack_decoder_size(conn->decoder) : 0;

    *fk__loop_channel_memory(fk_loop_of(conn->ctx)) += size - conn->charged;
    conn->charged = size;
}

static void on_read_complete(fk_ctx *ctx)
{
    charge_memory(fk_state(ctx));
    fk__http2_send_queued(fk_state(ctx));
}

static size_t held_input(fk_ctx *ctx)
{
    const struct http2_connection *conn = fk_state(ctx);
    const struct http2_stream *stream;
    size_t size = 0;

    LIST_FOREACH (stream, &conn->streams, link)
        if (stream->read_state == HTTP2_READ_BODY && stream->aggregator)
            size += fk__http_aggregator_size(stream->aggregator);
    return size;
}

static void reject_truncated(struct http2_stream *stream)
{
    if (!stream->end_received)
        fk__http2_reject(stream, HTTP_TRUNCATED);
}

static void reject_for_memory(struct http2_stream *stream)
{
    if (!stream->end_received)
        fk__http2_reject(stream, HTTP_NO_MEMORY);
}

/* The requests that are whole still get their responses, as far as their windows allow. */
static void end_input(struct http2_connection *conn, void (*reject)(struct http2_stream *))
{
    conn->input = HTTP2_INPUT_ENDED;
    conn->partial_since = FK_NEVER;
    for_each_stream(conn, reject);
    fk__http2_go_away(conn, HTTP2_SHUTDOWN_FINAL, HTTP2_NO_ERROR, "");
}

static void on_input_end(fk_ctx *ctx)
{
    end_input(fk_state(ctx), reject_truncated);
}

/* On an open channel, -ENOMEM means that input could not be stored, or was evicted. */
static void on_error(fk_ctx *ctx, int err)
{
    if (err == -ENOMEM && fk_is_open(ctx))
        end_input(fk_state(ctx), reject_for_memory);
    else
        fk_fire_error(ctx, err);
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    if (FK_AS(fk_hangup, event)) {
        for_each_stream(fk_state(ctx), fk__http2_hang_up);
        set_deadline(fk_state(ctx));
    } else {
        fk_fire_event(ctx, event);
    }
}

/* Output. */

static void send_queued(void *conn)
{
    fk__http2_send_queued(conn);
}

/* A full socket is not read. Were it filled again at once, one response could shut out all input.
 */
static void on_writability(fk_ctx *ctx, bool writable)
{
    struct http2_connection *conn = fk_state(ctx);

    if (writable && !TAILQ_EMPTY(&conn->ready))
        fk_timer_start(fk_loop_of(ctx), &conn->turn, 0);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    if (msg.type == &fk_write_barrier_type)
        fk_write(ctx, msg);
    else
        fk_log(FK_LOG_ERROR, "http: dropping a %s: it must be written to its stream's channel",
               msg.type->name);
}

static size_t held_output(fk_ctx *ctx)
{
    return ((const struct http2_connection *)fk_state(ctx))->queued;
}

/* The start and the end. */

static int on_added(fk_ctx *ctx, const void *cfg)
{
    struct http2_connection *conn = fk_state(ctx);
    fk_time now = fk_loop_now(fk_loop_of(ctx));

    *conn = (struct http2_connection){
        .ctx = ctx,
        .children = fk__children_of(ctx),
        .ready = TAILQ_HEAD_INITIALIZER(conn->ready),
        .turn = { .run = send_queued, .arg = conn },
        .idle_since = now,
        .partial_since = FK_NEVER,
        .data_sent = now,
        .forgiven = now,
        .send_window = HTTP2_INITIAL_WINDOW,
        .initial_window = HTTP2_INITIAL_WINDOW,
    };
    fk_limit_input(ctx, SIZE_MAX); /* input.c has its own limits, with better errors */
    return !cfg ? -EINVAL : conn->children ? 0 : -ENOMEM;
}

/* This comes from the codec that it replaces. The later handlers are active already. */
static void on_active(fk_ctx *ctx)
{
    fk__http2_send_preface(fk_state(ctx));
    set_deadline(fk_state(ctx));
}

static void on_removed(fk_ctx *ctx)
{
    struct http2_connection *conn = fk_state(ctx);

    while (!LIST_EMPTY(&conn->streams))
        fk__http2_reset(LIST_FIRST(&conn->streams), HTTP2_INTERNAL_ERROR, -ECONNABORTED);
    fk_timer_cancel(fk_loop_of(ctx), &conn->turn);
    fk__hpack_decoder_free(conn->decoder);
    conn->decoder = NULL;
    charge_memory(conn);
}

static void drain_stream(struct http2_stream *stream)
{
    if (fk_is_open(stream->head))
        fk_fire_drain(stream->head);
}

/* A GOAWAY that names the last stream at once would refuse the requests that are on their way. */
static void on_drain(fk_ctx *ctx)
{
    struct http2_connection *conn = fk_state(ctx);

    conn->draining = true;
    if (conn->shutdown == HTTP2_SHUTDOWN_NONE) {
        conn->notice_sent = http2_now(conn);
        fk__http2_go_away(conn, HTTP2_SHUTDOWN_NOTICE, HTTP2_NO_ERROR, "");
        fk__http2_send_frame(conn, HTTP2_PING, 0, 0, FK_LIT("draining"));
        set_deadline(conn);
    }
    for_each_stream(conn, drain_stream);
}

static void close_stream(struct http2_stream *stream)
{
    fk_close(fk_pipeline_end(stream->head));
}

static void on_close(fk_ctx *ctx)
{
    for_each_stream(fk_state(ctx), close_stream);
    fk__http2_go_away(fk_state(ctx), HTTP2_SHUTDOWN_FINAL, HTTP2_NO_ERROR, "");
}

/* Moving. The monotonic clock is the same in every worker. */

static bool has_deferred(const struct http2_connection *conn)
{
    const struct http2_stream *stream;

    LIST_FOREACH (stream, &conn->streams, link)
        if (stream->deferred)
            return true;
    return false;
}

/* Every stream is asked, because a handler that is busy may begin to wind down only then. */
static int save_streams(const struct http2_connection *conn, fk_buf *state)
{
    fk__child *child;
    int result = 0;

    LIST_FOREACH (child, &conn->children->list, link) {
        struct http2_stream *stream = fk_state(&child->channel.head);
        int err = stream->conn ? fk__http2_stream_save(stream, state) : 0;
        if (err && err != -EAGAIN)
            return err;
        result = result ? result : err;
    }
    return result;
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct http2_connection *conn = fk_state(ctx);
    if (conn->shutdown == HTTP2_SHUTDOWN_CLOSED || has_deferred(conn))
        return -EAGAIN;

    fk_buf table = { 0 };
    if (conn->decoder)
        fk__hpack_save(conn->decoder, &table);
    fk_save_number(state, HTTP_STATE_OF_HTTP2);
    fk_save_number(state, HTTP2_STATE_VERSION);
    fk_save_bytes(state, fk_buf_bytes(&table));
    state->failed |= table.failed;
    fk_buf_clear(&table);

    fk_save_number(state, (uint64_t)conn->idle_since);
    fk_save_number(state, (uint64_t)conn->partial_since);
    fk_save_number(state, (uint64_t)conn->notice_sent);
    fk_save_number(state, (uint64_t)conn->data_sent);
    fk_save_number(state, conn->last_id);
    fk_save_number(state, conn->last_served);
    fk_save_number(state, conn->lowest_reset);
    fk_save_number(state, conn->highest_reset);
    fk_save_number(state, (uint32_t)conn->send_window);
    fk_save_number(state, (uint32_t)conn->initial_window);
    fk_save_number(state, conn->unreturned);
    fk_save_number(state, conn->overhead);
    fk_save_number(state, conn->input);
    fk_save_number(state, conn->shutdown);
    fk_save_number(state, conn->has_sent_fields);
    for (size_t i = 0; i < HTTP2_MAX_GAPS; i++) {
        fk_save_number(state, conn->gaps[i].after);
        fk_save_number(state, conn->gaps[i].before);
    }
    return save_streams(conn, state);
}

/* The shutdown comes last, or the first stream to end could close the connection. */
static int restore_streams(fk_ctx *ctx, fk_bytes state)
{
    struct http2_connection *conn = fk_state(ctx);
    enum http2_shutdown shutdown = conn->shutdown;
    fk_saved saved = { .rest = state };
    int err = 0;

    conn->shutdown = HTTP2_SHUTDOWN_NONE;
    while (saved.rest.len > 0 && !err)
        err = fk__http2_stream_restore(conn, &saved);
    if (conn->shutdown < shutdown)
        conn->shutdown = shutdown;
    fk__http2_close_if_finished(conn);
    on_writability(ctx, true);
    return err;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct http2_connection *conn = fk_state(ctx);
    fk_saved saved = { .rest = state };

    fk_restore_number(&saved); /* HTTP_STATE_OF_HTTP2, which the codec has read */
    if (fk_restore_number(&saved) != HTTP2_STATE_VERSION)
        return -EPROTO;
    fk_bytes table = fk_restore_bytes(&saved);
    conn->idle_since = (fk_time)fk_restore_number(&saved);
    conn->partial_since = (fk_time)fk_restore_number(&saved);
    conn->notice_sent = (fk_time)fk_restore_number(&saved);
    conn->data_sent = (fk_time)fk_restore_number(&saved);
    conn->last_id = (uint32_t)fk_restore_number(&saved);
    conn->last_served = (uint32_t)fk_restore_number(&saved);
    conn->lowest_reset = (uint32_t)fk_restore_number(&saved);
    conn->highest_reset = (uint32_t)fk_restore_number(&saved);
    conn->send_window = (int32_t)fk_restore_number(&saved);
    conn->initial_window = (int32_t)fk_restore_number(&saved);
    conn->unreturned = (uint32_t)fk_restore_number(&saved);
    conn->overhead = (uint32_t)fk_restore_number(&saved);
    conn->input = (enum http2_input)fk_restore_number(&saved);
    conn->shutdown = (enum http2_shutdown)fk_restore_number(&saved);
    conn->has_sent_fields = fk_restore_number(&saved);
    for (size_t i = 0; i < HTTP2_MAX_GAPS; i++) {
        conn->gaps[i].after = (uint32_t)fk_restore_number(&saved);
        conn->gaps[i].before = (uint32_t)fk_restore_number(&saved);
    }
    if (saved.failed || (table.len > 0 && !(conn->decoder = fk__hpack_restore(table))))
        return -EPROTO;

    charge_memory(conn);
    conn->children->restore = restore_streams;
    conn->children->owner = ctx;
    conn->children->state = saved.rest;
    return 0;
}

const fk_handler fk_http2 = {
    .name = "http2",
    .untimed = true,
    .config_size = sizeof(fk_http_options),
    .copy_config = fk__http_copy_options,
    .state_size = sizeof(struct http2_connection),
    .on_added = on_added,
    .on_removed = on_removed,
    .on_active = on_active,
    .on_decode = on_decode,
    .held_input = held_input,
    .on_read_complete = on_read_complete,
    .on_input_end = on_input_end,
    .on_event = on_event,
    .on_writability = on_writability,
    .on_drain = on_drain,
    .on_error = on_error,
    .on_write = on_write,
    .on_close = on_close,
    .held_output = held_output,
    .on_deadline = on_deadline,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = HTTP2_STATE_VERSION,
};
