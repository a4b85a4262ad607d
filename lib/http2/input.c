/*
 * Reads the client's frames (RFC 9113, sections 5 and 6), and gives each fault the code and the
 * scope that the RFC does. A frame is read once it is whole, and a field block once all its frames
 * are. Until then it stays in the pipeline's input, and so moves to another worker as that does.
 *
 * Against floods, each frame that serves no request adds to the connection's `overhead`, and so
 * does each stream that is reset. Time and useful frames take it down again. Past its limit, the
 * connection ends with ENHANCE_YOUR_CALM.
 */
#include "lib/http/access_log.h"
#include "lib/http2/connection.h"

#include <fyke/log.h>

#include <errno.h>
#include <inttypes.h>

#define PREFACE FK_LIT("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
#define FORGIVE_ONE FK_MS(4)

enum {
    MAX_OVERHEAD = 8000,
    RESET_COST = 8,              /* above what a short response earns, which a reset may follow */
    FIELD_BYTES_PER_COST = 1024, /* of a block that is decoded for nothing */
    SMALL_INCREMENT = 1024,      /* a WINDOW_UPDATE of less is overhead */
    SPARE_CONTINUATIONS = 64,    /* besides those that the largest block needs */

    /* A stream's own window is the limit, so this one is given back as data arrives. */
    CONNECTION_WINDOW = 16 << 20,

    PRIORITY_SIZE = 5,
    SETTING_SIZE = 6,
    PING_SIZE = 8,
    GOAWAY_SIZE = 8,
    MAX_FRAME_SETTING = (1 << 24) - 1,
};

/* Errors. */

void fk__http2_fail(struct http2_connection *conn, enum http2_code code, const char *cause)
{
    fk_log(FK_LOG_DEBUG, "http: closing an HTTP/2 connection: %s", cause);
    conn->input = HTTP2_INPUT_ENDED;
    fk__http2_go_away(conn, HTTP2_SHUTDOWN_FINAL, code, cause);
    while (!LIST_EMPTY(&conn->streams))
        fk__http2_close(LIST_FIRST(&conn->streams), -ECONNABORTED);
}

static bool has_failed(const struct http2_connection *conn)
{
    return conn->input == HTTP2_INPUT_ENDED;
}

/* Returns false, having failed the connection, unless the condition holds. */
static bool require(struct http2_connection *conn, bool holds, enum http2_code code,
                    const char *cause)
{
    if (!holds)
        fk__http2_fail(conn, code, cause);
    return holds;
}

static void add_overhead(struct http2_connection *conn, uint32_t cost)
{
    fk_time periods = (http2_now(conn) - conn->forgiven) / FORGIVE_ONE;

    conn->forgiven += periods * FORGIVE_ONE;
    http2_forgive(conn, (uint64_t)periods);
    conn->overhead += cost;
    if (conn->overhead > MAX_OVERHEAD && !has_failed(conn))
        fk__http2_fail(conn, HTTP2_ENHANCE_YOUR_CALM, "too many frames serve no request");
}

/* One byte of a block can stand for thousands. */
static void add_overhead_of_fields(struct http2_connection *conn, const struct http2_fields *fields)
{
    add_overhead(conn, 1 + (uint32_t)(fields->size / FIELD_BYTES_PER_COST));
}

static struct http2_stream *find_stream(const struct http2_connection *conn, uint32_t id)
{
    struct http2_stream *stream = id <= conn->last_id ? LIST_FIRST(&conn->streams) : NULL;

    while (stream && stream->id > id) /* the newest is first */
        stream = LIST_NEXT(stream, link);
    return stream && stream->id == id ? stream : NULL;
}

static void fail_stream(struct http2_connection *conn, uint32_t id, enum http2_code code,
                        const char *cause)
{
    struct http2_stream *stream = find_stream(conn, id);

    fk_log(FK_LOG_DEBUG, "http: resetting stream %" PRIu32 ": %s", id, cause);
    fk__http2_send_reset(conn, id, code);
    if (stream)
        fk__http2_close(stream, -ECONNABORTED);
    add_overhead(conn, RESET_COST);
}

/* Whether the client has yet to open it. It opens only odd ones, and this side opens none. */
static bool is_idle(const struct http2_connection *conn, uint32_t id)
{
    return id > conn->last_id || id % 2 == 0;
}

static bool require_opened(struct http2_connection *conn, uint32_t id)
{
    return require(conn, !is_idle(conn, id), HTTP2_PROTOCOL_ERROR,
                   "a frame is for a stream that has not been opened");
}

static bool require_size(struct http2_connection *conn, bool is_right)
{
    return require(conn, is_right, HTTP2_FRAME_SIZE_ERROR, "a frame has the wrong size");
}

static bool require_no_stream(struct http2_connection *conn, struct http2_frame frame)
{
    return require(conn, frame.stream_id == 0, HTTP2_PROTOCOL_ERROR,
                   "a frame for the connection names a stream");
}

/* For a closed stream: whether the client may not have known that when it sent a frame. */
static bool is_ignored(const struct http2_connection *conn, uint32_t id)
{
    return id > conn->last_served || (id >= conn->lowest_reset && id <= conn->highest_reset);
}

static void advance_last_id(struct http2_connection *conn, uint32_t id)
{
    if (id > conn->last_id + 2) {
        memmove(conn->gaps + 1, conn->gaps, sizeof conn->gaps - sizeof *conn->gaps);
        conn->gaps[0] = (struct http2_gap){ conn->last_id, id };
    }
    conn->last_id = id;
}

static bool was_skipped(const struct http2_connection *conn, uint32_t id)
{
    for (size_t i = 0; i < HTTP2_MAX_GAPS; i++)
        if (id > conn->gaps[i].after && id < conn->gaps[i].before)
            return true;
    return false;
}

/* Leaves what lies between a frame's first `fixed` bytes and its padding. */
static bool strip_padding(struct http2_connection *conn, struct http2_frame frame,
                          fk_bytes *payload, size_t fixed)
{
    size_t padded = frame.flags & HTTP2_PADDED ? 1 : 0;
    if (!require_size(conn, payload->len >= padded + fixed))
        return false;

    size_t padding = padded ? (unsigned char)payload->ptr[0] : 0;
    size_t len = payload->len - padded - fixed;
    if (!require(conn, padding <= len, HTTP2_PROTOCOL_ERROR, "a frame is shorter than its padding"))
        return false;
    *payload = fk_slice(*payload, padded + fixed, len - padding);
    return true;
}

/* Requests. */

static void count_data(struct http2_connection *conn, size_t len)
{
    conn->unreturned += (uint32_t)len;
    if (conn->unreturned >= CONNECTION_WINDOW / 2) {
        fk__http2_send_window(conn, 0, conn->unreturned);
        conn->unreturned = 0;
    }
}

static void read_chunk(struct http2_connection *conn, struct http2_stream *stream,
                       const fk_http_chunk *chunk)
{
    if (fk__http2_breaks_length(stream, chunk->data.len, chunk->last))
        fail_stream(conn, stream->id, HTTP2_PROTOCOL_ERROR, "the body contradicts its length");
    else
        fk__http2_read_data(stream, chunk);
}

static void read_data(struct http2_connection *conn, struct http2_frame frame, fk_bytes payload)
{
    uint32_t id = frame.stream_id;
    if (!require_opened(conn, id) || !strip_padding(conn, frame, &payload, 0))
        return;

    struct http2_stream *stream = find_stream(conn, id);
    fk_http_chunk chunk = { .id = id, .data = payload, .last = frame.flags & HTTP2_END_STREAM };
    count_data(conn, frame.len);
    if (!stream || stream->end_received) {
        if (stream || !is_ignored(conn, id))
            fail_stream(conn, id, HTTP2_STREAM_CLOSED, "data follows the end of its stream");
    } else if (frame.len > (size_t)stream->receive_window) {
        fail_stream(conn, id, HTTP2_FLOW_CONTROL_ERROR, "data exceeds its stream's window");
    } else {
        stream->receive_window -= (int32_t)frame.len;
        http2_forgive(conn, payload.len > 0);
        read_chunk(conn, stream, &chunk);
    }
    if (payload.len == 0 && !(stream && chunk.last))
        add_overhead(conn, 1);
}

/* If the next frame is the request's whole body, takes it from `*in`, so that it needs no copy. */
static void take_whole_body(struct http2_stream *stream, fk_http_request *request, bool has_length,
                            fk_bytes *in)
{
    if (in->len < HTTP2_FRAME_HEADER || stream->expects_continue)
        return;

    struct http2_frame frame = http2_load_frame(in->ptr);
    fk_http_options options = http_options(stream->head);
    if (frame.type != HTTP2_DATA || frame.flags != HTTP2_END_STREAM ||
        frame.stream_id != stream->id || frame.len > in->len - HTTP2_FRAME_HEADER ||
        frame.len > MIN(options.max_body, HTTP2_MAX_PAYLOAD) || options.stream_bodies ||
        (has_length && frame.len != request->length))
        return;

    request->body = fk_slice(*in, HTTP2_FRAME_HEADER, frame.len);
    request->body_follows = false;
    stream->end_received = true;
    *in = fk_skip(*in, HTTP2_FRAME_HEADER + frame.len);
    count_data(stream->conn, frame.len);
}

static void start_request(struct http2_stream *stream, fk_http_request *request, bool has_length,
                          fk_bytes *in)
{
    bool may_start = fk__http2_may_start(stream);

    if (stream->read_state == HTTP2_READ_DONE)
        return;
    if (may_start && request->body_follows)
        take_whole_body(stream, request, has_length, in);
    if (may_start && !request->body_follows)
        fk__http2_read_whole(stream, request);
    else
        fk__http2_read_head(stream, request, has_length);
}

/* Makes the request, and returns why it is malformed, or NULL. `fields` gets any other error. */
static const char *make_request(struct http2_fields *fields, bool has_ended,
                                fk_http_request *request, struct http_framing *framing)
{
    if (fields->malformed || fields->error)
        return fields->malformed;

    enum http_error error = fk__http_make_request(&fields->head, request, framing);
    if (error == HTTP_UNKNOWN_EXPECTATION || error == HTTP_NO_HOST)
        fk__http2_fields_fail(fields, error);
    else if (error)
        return "its :authority, :path or Content-Length is malformed";
    else if (has_ended && request->length > 0)
        return "the body contradicts its length";
    request->version = HTTP2_VERSION;
    return NULL;
}

static void open_stream(struct http2_connection *conn, struct http2_frame frame,
                        struct http2_fields *fields, fk_http_request *request,
                        bool expects_continue, fk_bytes *in)
{
    bool has_ended = frame.flags & HTTP2_END_STREAM;

    request->id = frame.stream_id;
    request->body = FK_LIT("");
    request->body_follows = !has_ended;
    if (conn->stream_count >= http2_max_streams(conn->ctx)) {
        fail_stream(conn, request->id, HTTP2_REFUSED_STREAM, "there are too many streams");
        return;
    }
    struct http2_stream *stream = fk__http2_stream_open(conn, request->id);
    if (!stream) {
        add_overhead(conn, RESET_COST);
        return;
    }
    stream->end_received = has_ended;
    stream->is_head = fk_equal(FK_LIT("HEAD"), fields->head.method);
    stream->expects_continue = expects_continue && !has_ended;
    if (stream->logged && !fields->error)
        fk__http_access_request(stream->head, request->id, request);
    fk_channel_activate(stream->head);
    if (conn->draining && fk_is_open(stream->head))
        fk_fire_drain(stream->head);
    if (fk_peer_has_hung_up(conn->ctx))
        fk__http2_hang_up(stream);

    if (fields->error) {
        stream->aggregator = fields->aggregator;
        fields->aggregator = NULL;
        fk__http2_reject(stream, fields->error);
        add_overhead(conn, RESET_COST);
    } else {
        start_request(stream, request, fields->has_length, in);
    }
    fk__child_free_if_ended(stream->head);
}

/*
 * If the next frame differs from `*frame` only in that it opens the next stream, and may be read
 * now, takes it from `*in`.
 */
static bool take_repeat(struct http2_connection *conn, struct http2_frame *frame, fk_bytes payload,
                        fk_bytes *in)
{
    if (in->len < HTTP2_FRAME_HEADER + frame->len)
        return false;

    struct http2_frame next = http2_load_frame(in->ptr);
    if (next.type != HTTP2_HEADERS || next.len != frame->len || next.flags != frame->flags ||
        next.stream_id != frame->stream_id + 2 ||
        memcmp(in->ptr + HTTP2_FRAME_HEADER, payload.ptr, payload.len) != 0 || has_failed(conn) ||
        conn->shutdown >= HTTP2_SHUTDOWN_FINAL || !fk_channel_may_read(conn->ctx) ||
        fk__is_removed(conn->ctx))
        return false;
    conn->last_id = conn->last_served = frame->stream_id = next.stream_id;
    *in = fk_skip(*in, HTTP2_FRAME_HEADER + next.len);
    return true;
}

/*
 * Calls of one endpoint that are sent together often have the same block, byte for byte. While the
 * table stays as it is, that makes the same request, so only the first is decoded and checked.
 */
static void read_requests(struct http2_connection *conn, struct http2_frame frame, fk_bytes payload,
                          struct http2_fields *fields, fk_bytes *in)
{
    struct http_framing framing = { 0 };
    fk_http_request request;
    const char *malformed =
        make_request(fields, frame.flags & HTTP2_END_STREAM, &request, &framing);
    bool may_repeat = (frame.flags & ~(unsigned)HTTP2_END_STREAM) == HTTP2_END_HEADERS &&
                      !fields->changes_table && !fields->error;

    conn->last_served = frame.stream_id;
    if (malformed) {
        fail_stream(conn, frame.stream_id, HTTP2_PROTOCOL_ERROR, malformed);
        return;
    }
    do
        open_stream(conn, frame, fields, &request, framing.expects_continue, in);
    while (may_repeat && take_repeat(conn, &frame, payload, in));
}

static void read_trailers(struct http2_connection *conn, struct http2_frame frame,
                          const struct http2_fields *fields)
{
    uint32_t id = frame.stream_id;
    struct http2_stream *stream = find_stream(conn, id);
    fk_http_chunk last = { .id = id, .data = FK_LIT(""), .last = true };

    last.trailers = fields->head.fields;
    last.trailer_count = fields->head.field_count;
    if (!stream && is_ignored(conn, id) && !was_skipped(conn, id)) {
        add_overhead_of_fields(conn, fields);
    } else if (!stream) {
        fk__http2_fail(conn, id == conn->last_id ? HTTP2_STREAM_CLOSED : HTTP2_PROTOCOL_ERROR,
                       "a new stream's id is not above all earlier ones");
    } else if (stream->end_received) {
        fail_stream(conn, id, HTTP2_STREAM_CLOSED, "fields follow the end of their stream");
    } else if (fields->malformed || !(frame.flags & HTTP2_END_STREAM)) {
        fail_stream(conn, id, HTTP2_PROTOCOL_ERROR,
                    fields->malformed ? fields->malformed : "trailers do not end their stream");
    } else if (fields->error) {
        stream->end_received = true;
        fk__http2_reject(stream, fields->error);
    } else {
        read_chunk(conn, stream, &last);
    }
}

/* Returns the size of the CONTINUATION frames that end a block, or 0 if they are not all here. */
static size_t measure_continuations(struct http2_connection *conn, uint32_t id, fk_bytes in)
{
    size_t max_size = fk__http2_max_block(conn->ctx), size = 0;

    for (size_t count = 1; in.len - size >= HTTP2_FRAME_HEADER; count++) {
        struct http2_frame frame = http2_load_frame(in.ptr + size);
        size += HTTP2_FRAME_HEADER + frame.len;
        if (!require(conn, frame.type == HTTP2_CONTINUATION && frame.stream_id == id,
                     HTTP2_PROTOCOL_ERROR, "another frame interrupts a field block") ||
            !require_size(conn, frame.len <= HTTP2_MAX_PAYLOAD) ||
            !require(conn,
                     size <= max_size &&
                         count <= SPARE_CONTINUATIONS + max_size / HTTP2_MAX_PAYLOAD,
                     HTTP2_ENHANCE_YOUR_CALM, "a field block is too long") ||
            size > in.len)
            break;
        if (frame.flags & HTTP2_END_HEADERS)
            return size;
    }
    return 0;
}

static bool decode_block(struct http2_connection *conn, struct http2_fields *fields,
                         fk_bytes fragment, fk_bytes continuations)
{
    for (;;) {
        enum http2_code code = fk__hpack_decode(&conn->decoder, &conn->checked_entries, fields,
                                                fragment, continuations.len == 0);
        if (code || continuations.len == 0)
            return require(conn, !code, code,
                           code == HTTP2_ENHANCE_YOUR_CALM ? "a field block expands too far"
                                                           : "a field block cannot be decoded");

        size_t len = http2_load_frame(continuations.ptr).len;
        fragment = fk_slice(continuations, HTTP2_FRAME_HEADER, len);
        continuations = fk_skip(continuations, HTTP2_FRAME_HEADER + len);
    }
}

/* `*in` is what follows the frame. Returns false if more of the block has yet to come. */
static bool read_headers(struct http2_connection *conn, struct http2_frame frame, fk_bytes payload,
                         fk_bytes *in)
{
    uint32_t id = frame.stream_id;
    size_t priority = frame.flags & HTTP2_HAS_PRIORITY ? PRIORITY_SIZE : 0;
    if (!require(conn, id % 2 == 1, HTTP2_PROTOCOL_ERROR, "a client's stream needs an odd id") ||
        !strip_padding(conn, frame, &payload, priority))
        return true;

    fk_bytes continuations = { 0 };
    if (!(frame.flags & HTTP2_END_HEADERS)) {
        continuations = fk_slice(*in, 0, measure_continuations(conn, id, *in));
        if (continuations.len == 0)
            return false;
        *in = fk_skip(*in, continuations.len);
    }

    struct http2_fields fields;
    bool is_new = id > conn->last_id;
    fk__http2_fields_init(&fields, conn->ctx, !is_new);
    if (decode_block(conn, &fields, payload, continuations)) {
        if (priority && http2_load_31(payload.ptr - PRIORITY_SIZE) == id)
            fields.malformed = "a stream depends on itself";
        if (is_new)
            advance_last_id(conn, id);
        if (is_new && conn->shutdown < HTTP2_SHUTDOWN_FINAL)
            read_requests(conn, frame, payload, &fields, in);
        else
            read_trailers(conn, frame, &fields);
        if (fields.malformed || fields.error)
            add_overhead_of_fields(conn, &fields);
    }
    fk__http2_fields_free(&fields);
    return true;
}

/* Other frames. */

/* Priorities are ignored. A stream that is idle may not be reset (section 6.4). */
static void read_priority(struct http2_connection *conn, struct http2_frame frame, fk_bytes payload)
{
    uint32_t id = frame.stream_id;
    if (!require(conn, id != 0, HTTP2_PROTOCOL_ERROR, "PRIORITY names no stream") ||
        (frame.len == PRIORITY_SIZE && http2_load_31(payload.ptr) != id))
        return;

    enum http2_code code =
        frame.len == PRIORITY_SIZE ? HTTP2_PROTOCOL_ERROR : HTTP2_FRAME_SIZE_ERROR;
    if (is_idle(conn, id))
        fk__http2_fail(conn, code, "PRIORITY is malformed");
    else
        fail_stream(conn, id, code, "PRIORITY is malformed");
}

static void read_reset(struct http2_connection *conn, struct http2_frame frame)
{
    if (!require_size(conn, frame.len == 4) || !require_opened(conn, frame.stream_id))
        return;

    struct http2_stream *stream = find_stream(conn, frame.stream_id);
    if (stream && stream->lingers) {
        fk__http2_close(stream, 0);
    } else if (stream) {
        fk__http2_detach(stream);
        fk_channel_hang_up(stream->head);
        fk_fail(stream->head, -ECONNRESET);
    }
    add_overhead(conn, RESET_COST - 1);
}

static bool widen(int32_t *window, int64_t change)
{
    bool fits = *window + change <= HTTP2_MAX_WINDOW;

    if (fits)
        *window = (int32_t)(*window + change);
    return fits;
}

static void read_window_update(struct http2_connection *conn, struct http2_frame frame,
                               fk_bytes payload)
{
    uint32_t id = frame.stream_id;
    if (!require_size(conn, frame.len == 4) || (id != 0 && !require_opened(conn, id)))
        return;

    uint32_t increment = http2_load_31(payload.ptr);
    struct http2_stream *stream = id ? find_stream(conn, id) : NULL;
    bool is_valid = increment > 0 && (id ? !stream || widen(&stream->send_window, increment)
                                         : widen(&conn->send_window, increment));
    enum http2_code code = increment ? HTTP2_FLOW_CONTROL_ERROR : HTTP2_PROTOCOL_ERROR;

    if (id == 0)
        require(conn, is_valid, code, "a window's increment is 0 or too large");
    else if (stream && !is_valid)
        fail_stream(conn, id, code, "a window's increment is 0 or too large");
    else if (stream)
        fk__http2_reschedule(stream);
    if (increment < SMALL_INCREMENT || (id && !stream))
        add_overhead(conn, 1);
}

static bool change_initial_window(struct http2_connection *conn, int32_t size)
{
    struct http2_stream *stream;

    LIST_FOREACH (stream, &conn->streams, link) {
        if (!widen(&stream->send_window, (int64_t)size - conn->initial_window))
            return false;
        fk__http2_reschedule(stream);
    }
    conn->initial_window = size;
    return true;
}

/* Only the window matters here: responses use no dynamic table, no push and no larger frames. */
static bool apply_setting(struct http2_connection *conn, uint64_t setting, uint64_t value)
{
    if (setting == HTTP2_INITIAL_WINDOW_SIZE)
        return require(conn,
                       value <= HTTP2_MAX_WINDOW && change_initial_window(conn, (int32_t)value),
                       HTTP2_FLOW_CONTROL_ERROR, "a setting makes a window too large");
    return require(conn,
                   setting == HTTP2_MAX_FRAME_SIZE
                       ? value >= HTTP2_MAX_PAYLOAD && value <= MAX_FRAME_SETTING
                       : setting != HTTP2_ENABLE_PUSH || value <= 1,
                   HTTP2_PROTOCOL_ERROR, "a setting is out of range");
}

static void read_settings(struct http2_connection *conn, struct http2_frame frame, fk_bytes payload)
{
    bool is_ack = frame.flags & HTTP2_ACK;
    if (!require_no_stream(conn, frame) ||
        !require_size(conn, is_ack ? frame.len == 0 : frame.len % SETTING_SIZE == 0) || is_ack)
        return;

    add_overhead(conn, (uint32_t)(frame.len / SETTING_SIZE));
    for (size_t at = 0; at < frame.len && !has_failed(conn); at += SETTING_SIZE)
        apply_setting(conn, fk_load_be(payload.ptr + at, 2), fk_load_be(payload.ptr + at + 2, 4));
    fk__http2_send_frame(conn, HTTP2_SETTINGS, HTTP2_ACK, 0, FK_LIT(""));
}

/* This side's only PING follows its first GOAWAY. With the answer, all requests have arrived. */
static void read_ping(struct http2_connection *conn, struct http2_frame frame, fk_bytes payload)
{
    if (!require_no_stream(conn, frame) || !require_size(conn, frame.len == PING_SIZE))
        return;
    if (!(frame.flags & HTTP2_ACK))
        fk__http2_send_frame(conn, HTTP2_PING, HTTP2_ACK, 0, payload);
    else if (conn->shutdown == HTTP2_SHUTDOWN_NOTICE)
        fk__http2_go_away(conn, HTTP2_SHUTDOWN_FINAL, HTTP2_NO_ERROR, "");
}

/* The client's GOAWAY is about streams that this side would open. It closes when it is done. */
static void read_control_frame(struct http2_connection *conn, struct http2_frame frame,
                               fk_bytes payload)
{
    if (frame.type == HTTP2_PRIORITY)
        read_priority(conn, frame, payload);
    else if (frame.type == HTTP2_RST_STREAM)
        read_reset(conn, frame);
    else if (frame.type == HTTP2_SETTINGS)
        read_settings(conn, frame, payload);
    else if (frame.type == HTTP2_PING)
        read_ping(conn, frame, payload);
    else if (frame.type == HTTP2_GOAWAY && require_no_stream(conn, frame))
        require_size(conn, frame.len >= GOAWAY_SIZE);
    else if (frame.type == HTTP2_PUSH_PROMISE)
        fk__http2_fail(conn, HTTP2_PROTOCOL_ERROR, "a client cannot push");
    else if (frame.type == HTTP2_CONTINUATION)
        fk__http2_fail(conn, HTTP2_PROTOCOL_ERROR, "CONTINUATION continues no field block");
    add_overhead(conn, 1);
}

/* The connection's start. */

void fk__http2_send_preface(struct http2_connection *conn)
{
    char settings[2 * SETTING_SIZE];

    fk_store_be(settings, 2, HTTP2_MAX_CONCURRENT_STREAMS);
    fk_store_be(settings + 2, 4, http2_max_streams(conn->ctx));
    fk_store_be(settings + SETTING_SIZE, 2, HTTP2_MAX_HEADER_LIST_SIZE);
    fk_store_be(settings + SETTING_SIZE + 2, 4, fk__http2_max_block(conn->ctx));
    fk__http2_send_frame(conn, HTTP2_SETTINGS, 0, 0, fk_view(settings, sizeof settings));
    fk__http2_send_window(conn, 0, CONNECTION_WINDOW - HTTP2_INITIAL_WINDOW);
}

static size_t read_preface(struct http2_connection *conn, fk_bytes in)
{
    fk_bytes start = fk_slice(in, 0, MIN(in.len, PREFACE.len));

    if (!require(conn, fk_starts_with(PREFACE, start), HTTP2_PROTOCOL_ERROR,
                 "the connection does not begin with HTTP/2's preface") ||
        start.len < PREFACE.len)
        return 0;
    conn->input = HTTP2_INPUT_SETTINGS;
    return start.len;
}

static size_t read_frame(struct http2_connection *conn, fk_bytes in)
{
    struct http2_frame frame = http2_load_frame(in.ptr);

    if (conn->input == HTTP2_INPUT_SETTINGS &&
        !require(conn, frame.type == HTTP2_SETTINGS && !(frame.flags & HTTP2_ACK),
                 HTTP2_PROTOCOL_ERROR, "the first frame is not SETTINGS"))
        return 0;
    if (!require_size(conn, frame.len <= HTTP2_MAX_PAYLOAD) ||
        frame.len > in.len - HTTP2_FRAME_HEADER)
        return 0;

    fk_bytes payload = fk_slice(in, HTTP2_FRAME_HEADER, frame.len);
    fk_bytes rest = fk_skip(in, HTTP2_FRAME_HEADER + frame.len);
    conn->input = HTTP2_INPUT_FRAMES;
    if (frame.type == HTTP2_HEADERS) {
        if (!read_headers(conn, frame, payload, &rest))
            return 0;
    } else if (frame.type == HTTP2_DATA) {
        read_data(conn, frame, payload);
    } else if (frame.type == HTTP2_WINDOW_UPDATE) {
        read_window_update(conn, frame, payload);
    } else {
        read_control_frame(conn, frame, payload);
    }
    return in.len - rest.len;
}

size_t fk__http2_read(struct http2_connection *conn, fk_bytes in)
{
    size_t used = 0;

    if (conn->input == HTTP2_INPUT_PREFACE)
        used = read_preface(conn, in);
    else if (!has_failed(conn) && in.len >= HTTP2_FRAME_HEADER)
        used = read_frame(conn, in);
    return has_failed(conn) ? in.len : used;
}
