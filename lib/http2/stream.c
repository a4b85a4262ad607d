/* The transport of a stream's channel, and the state with which a stream moves. */
#include "lib/http/access_log.h"
#include "lib/http/syntax.h"
#include "lib/http2/connection.h"
#include "lib/pipeline/migration.h"

#include <fyke/log.h>

#include <errno.h>
#include <inttypes.h>

static void stream_body(struct http2_stream *stream, const fk_http_streaming *streaming)
{
    if (streaming->id != stream->id)
        return;
    if (stream->read_state == HTTP2_READ_BODY && !stream->aggregator->request.type)
        stream->read_state = HTTP2_READ_STREAM;
    else if (stream->read_state == HTTP2_READ_STREAM)
        stream->aggregator->withholds_continue |= streaming->withholds_continue;
    if (streaming->may_idle && stream->read_state == HTTP2_READ_STREAM) {
        stream->may_idle = true;
        fk__http2_restart_deadline(stream);
    }
}

static void on_close(fk_ctx *head)
{
    fk_channel_begin_close(head);
    fk__http2_reject(fk_state(head), HTTP_CLOSED_EARLY);
}

static void on_write(fk_ctx *head, fk_msg msg)
{
    struct http2_stream *stream = fk_state(head);

    if (stream->conn && fk_channel_has_ended(head) && !fk_has_moved(head))
        fk__http2_reset(stream, HTTP2_INTERNAL_ERROR, 0);
    if (fk_has_moved(head))
        return;

    if (msg.type == &fk_http_response_type) {
        fk__http2_write_response(stream, msg.body);
    } else if (msg.type == &fk_http_chunk_type) {
        fk__http2_write_chunk(stream, msg.body);
    } else if (msg.type == &fk_http_deferred_type) {
        stream->deferred = stream->write_state != HTTP2_WRITE_DONE;
    } else if (msg.type == &fk_http_streaming_type) {
        stream_body(stream, msg.body);
    } else if (msg.type == &fk_write_barrier_type) {
        fk__http2_send_barrier(stream, msg);
    } else if (msg.type == &fk_output_end_type) {
        fk__http2_reject(stream, HTTP_CLOSED_EARLY);
    } else {
        fk_log(FK_LOG_ERROR, "http: a body must be in a fk_http_response or fk_http_chunk, not %s",
               msg.type->name);
        fk__http2_reset(stream, HTTP2_INTERNAL_ERROR, -EINVAL);
    }
    if (fk_peer_has_hung_up(head) && stream->conn && !stream->queue && !stream->lingers)
        fk__http2_restart_deadline(stream);
    fk__http2_update(stream);
}

static void on_flush(fk_ctx *head)
{
    const struct http2_stream *stream = fk_state(head);

    if (stream->conn)
        fk_flush(stream->conn->ctx);
}

static size_t held_output(fk_ctx *head)
{
    return fk__http2_queued(fk_state(head));
}

static void on_wake(fk_ctx *head)
{
    struct http2_stream *stream = fk_state(head);

    fk__http2_resume(stream);
    fk__http2_update(stream);
}

/* Otherwise they would start a few at a time, and each few would wait as long again. */
static void refuse_held(struct http2_connection *conn)
{
    for (struct http2_stream *each = LIST_FIRST(&conn->streams), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->read_state == HTTP2_READ_HELD)
            fk__http2_reset(each, HTTP2_REFUSED_STREAM, -ECONNABORTED);
    }
}

/* A socket that is slow has its own timeout. A client that opens no window at all is sent away. */
static void time_out_window(struct http2_stream *stream)
{
    struct http2_connection *conn = stream->conn;
    bool all_stalled = http2_now(conn) - conn->data_sent >= http2_window_timeout(stream->head);

    if (stream->send_window > 0 && (conn->send_window > 0 || !all_stalled)) {
        fk__http2_restart_deadline(stream);
        return;
    }
    if (all_stalled) {
        fk__http2_go_away(conn, HTTP2_SHUTDOWN_FINAL, HTTP2_NO_ERROR, "a window stays shut");
        refuse_held(conn);
    }
    fk__http2_reset(stream, HTTP2_CANCEL, -ETIMEDOUT);
}

static void on_deadline(fk_ctx *head)
{
    struct http2_stream *stream = fk_state(head);

    if (stream->queue) {
        time_out_window(stream);
    } else if (http2_is_done(stream)) {
        fk__http2_reset(stream, HTTP2_NO_ERROR, 0);
    } else if (stream->read_state == HTTP2_READ_HELD) {
        fk__http2_restart_deadline(stream);
        if (stream->memory_retries > 0 && stream->memory_retries < HTTP_MAX_MEMORY_RETRIES)
            stream->memory_retries++;
        fk__http2_resume(stream);
    } else if (stream->read_state != HTTP2_READ_DONE && !stream->end_received) {
        if (fk_is_paused(head) || fk_is_paused(stream->conn->ctx)) /* the delay is the server's */
            fk__http2_restart_deadline(stream);
        else
            fk__http2_reject(stream, HTTP_BODY_TIMEOUT);
    } else if (fk_peer_has_hung_up(head)) {
        fk_log(FK_LOG_WARN, "http: giving up on request %" PRIu32 ": no handler has answered it",
               stream->id);
        fk__http2_reject(stream, HTTP_ANSWER_TIMEOUT);
    }
}

/* A stream is still open here if its channel was aborted, or has moved. */
static void on_removed(fk_ctx *head)
{
    struct http2_stream *stream = fk_state(head);

    if (stream->conn)
        fk__http2_reset(stream, HTTP2_INTERNAL_ERROR, 0);
    if (stream->aggregator)
        fk__http_aggregator_free(&stream->aggregator);
    if (stream->last_chunk.type)
        fk_msg_drop(&stream->last_chunk);
    if (stream->logged)
        fk__http_access_close(head);
}

void fk__http2_hang_up(struct http2_stream *stream)
{
    fk_channel_hang_up(stream->head);
    if (stream->conn && !stream->queue)
        fk__http2_restart_deadline(stream);
}

static int descriptor(const fk_ctx *head)
{
    return fk_channel_descriptor(fk__connection_of(head));
}

/* Moving. */

static void save_input(const struct http2_stream *stream, fk_buf *state)
{
    const struct http_aggregator *aggregator = stream->aggregator;
    const fk_http_chunk *last = FK_AS(fk_http_chunk, stream->last_chunk);

    fk__http_aggregator_save(aggregator, state);
    if (stream->read_state == HTTP2_READ_STREAM) {
        fk_save_bytes(state, fk_buf_bytes(&aggregator->body));
    } else {
        const fk_http_request *request = FK_AS(fk_http_request, aggregator->request);
        fk_save_number(state, request->length);
        fk_save_number(state, request->query.ptr == fk__http_empty_query);
    }
    fk__http_save_fields(state, last ? last->trailers : NULL, last ? last->trailer_count : 0);
}

static int restore_input(struct http2_stream *stream, fk_saved *saved)
{
    struct http_aggregator *aggregator = fk__http_aggregator_get_or_create(&stream->aggregator);
    bool is_streamed = stream->read_state == HTTP2_READ_STREAM;
    int err = aggregator ? fk__http_aggregator_restore(stream->head, aggregator, stream->id,
                                                       HTTP2_VERSION, is_streamed, saved)
                         : -ENOMEM;
    if (err)
        return err;
    if (is_streamed) {
        fk_buf_put(&aggregator->body, fk_restore_bytes(saved));
    } else {
        fk_http_request *request = (fk_http_request *)aggregator->request.body;
        request->length = fk_restore_number(saved);
        if (fk_restore_number(saved))
            request->query = fk_view(fk__http_empty_query, 0);
    }

    fk_http_header trailers[HTTP_MAX_FIELDS];
    fk_http_chunk last = { .id = stream->id, .data = FK_LIT(""), .last = true };
    last.trailers = trailers;
    last.trailer_count = fk__http_restore_fields(saved, trailers);
    if (aggregator->body.failed)
        return -ENOMEM;
    return last.trailer_count ? fk_msg_keep(&stream->last_chunk, FK_MSG(fk_http_chunk, &last)) : 0;
}

static int on_save(fk_ctx *head, fk_buf *state)
{
    const struct http2_stream *stream = fk_state(head);

    fk_save_number(state, (uint32_t)stream->send_window);
    fk_save_number(state, (uint32_t)stream->receive_window);
    fk_save_number(state, stream->read_state);
    fk_save_number(state, stream->write_state);
    fk_save_number(state, stream->body_left);
    fk_save_number(state, stream->end_received);
    fk_save_number(state, stream->end_sent);
    fk_save_number(state, stream->is_head);
    fk_save_number(state, stream->expects_continue);
    fk_save_number(state, stream->may_idle);
    fk_save_number(state, fk_peer_has_hung_up(head));
    fk_save_number(state, head->full);
    fk__http_access_save(head, state);

    int err = fk__http2_queue_save(stream, state);
    if (stream->read_state != HTTP2_READ_DONE)
        save_input(stream, state);
    return err;
}

static int restore(struct http2_stream *stream, fk_saved *saved)
{
    stream->send_window = (int32_t)fk_restore_number(saved);
    stream->receive_window = (int32_t)fk_restore_number(saved);
    stream->read_state = (enum http2_read_state)fk_restore_number(saved);
    stream->write_state = (enum http2_write_state)fk_restore_number(saved);
    stream->body_left = fk_restore_number(saved);
    stream->end_received = fk_restore_number(saved);
    stream->end_sent = fk_restore_number(saved);
    stream->is_head = fk_restore_number(saved);
    stream->expects_continue = fk_restore_number(saved);
    stream->may_idle = fk_restore_number(saved);
    if (fk_restore_number(saved))
        fk_channel_hang_up(stream->head);
    if (fk_restore_number(saved)) {
        fk_pause(stream->head);
        fk_set_full(stream->head, true);
    }
    fk__http_access_restore(stream->head, saved);

    int err = fk__http2_queue_restore(stream, saved);
    if (!err && stream->read_state != HTTP2_READ_DONE)
        err = restore_input(stream, saved);
    return err || fk_restored_all(saved) ? err : -EPROTO;
}

static int on_restore(fk_ctx *head, fk_bytes state)
{
    struct http2_stream *stream = fk_state(head);
    int err = restore(stream, &(fk_saved){ .rest = state });

    if (err)
        fk__http2_reset(stream, HTTP2_INTERNAL_ERROR, 0);
    return err;
}

/* It has the codec's name, so that handlers can add others after it. */
static const fk_transport transport = {
    .handler = { .name = "http",
                 .state_size = sizeof(struct http2_stream),
                 .on_removed = on_removed,
                 .on_write = on_write,
                 .on_flush = on_flush,
                 .on_close = on_close,
                 .held_output = held_output,
                 .on_deadline = on_deadline,
                 .on_save = on_save,
                 .on_restore = on_restore,
                 .state_version = HTTP2_STATE_VERSION },
    .on_wake = on_wake,
    .descriptor = descriptor,
};

/* The newest stream is first. Only a restored one can be older than others. */
static void add_to_connection(struct http2_stream *stream)
{
    struct http2_connection *conn = stream->conn;
    struct http2_stream *newer = NULL, *each;

    for (each = LIST_FIRST(&conn->streams); each && each->id > stream->id;
         each = LIST_NEXT(each, link))
        newer = each;
    if (newer)
        LIST_INSERT_AFTER(newer, stream, link);
    else
        LIST_INSERT_HEAD(&conn->streams, stream, link);
    conn->stream_count++;
}

/* Returns NULL, having reset the stream with `code`, if that fails. */
static struct http2_stream *create(struct http2_connection *conn, uint32_t id, enum http2_code code)
{
    fk_ctx *head;
    if (fk__child_new(&head, conn->children, conn->ctx, &transport) < 0) {
        fk__http2_send_reset(conn, id, code);
        return NULL;
    }
    struct http2_stream *stream = fk_state(head);
    *stream = (struct http2_stream){ .conn = conn,
                                     .head = head,
                                     .id = id,
                                     .send_window = conn->initial_window,
                                     .receive_window = HTTP2_INITIAL_WINDOW };
    add_to_connection(stream);

    int logged = fk__http_access_open(head);
    stream->logged = logged > 0;
    if (logged >= 0 && fk__child_add_handlers(head, conn->ctx) == 0 && stream->conn)
        return stream;
    fk__http2_reset(stream, code, 0);
    return NULL;
}

struct http2_stream *fk__http2_stream_open(struct http2_connection *conn, uint32_t id)
{
    return create(conn, id, HTTP2_REFUSED_STREAM);
}

/* The fields are the stream's id, and the state of its channel. */
int fk__http2_stream_save(struct http2_stream *stream, fk_buf *state)
{
    if (!fk_is_open(stream->head))
        return -EAGAIN;
    fk_save_number(state, stream->id);
    return fk__channel_save_field(stream->head, state);
}

int fk__http2_stream_restore(struct http2_connection *conn, fk_saved *saved)
{
    uint32_t id = (uint32_t)fk_restore_number(saved);
    fk_bytes state = fk_restore_bytes(saved);
    if (saved->failed)
        return -EPROTO;

    struct http2_stream *stream = create(conn, id, HTTP2_INTERNAL_ERROR);
    int err = stream ? fk_channel_restore(stream->head, NULL, state) : 0;
    if (err)
        fk_log(FK_LOG_WARN, "http: closing a stream that cannot be restored: %s", strerror(-err));
    return 0;
}
