/*
 * The WebSocket stage as a pipeline handler, at either end, after the handshake: reading and
 * writing messages, pings, the closing handshake, and the state that moves to another worker.
 *
 * A write can call the application, which may write or close in turn. So each frame is one write,
 * and the state changes before it.
 */
#include "lib/websocket/connection.h"

#include <fyke/file.h>
#include <fyke/integer.h>
#include <fyke/log.h>
#include <fyke/migration.h>
#include <fyke/socket.h>
#include <fyke/utf8.h>

#include <errno.h>
#include <sys/param.h>

/* Increment when the saved fields change, or enum ws_state does. */
enum { WS_STATE_VERSION = 2 };

enum {
    /* A frame with up to this much payload is read and written on the stack. */
    MAX_SMALL_PAYLOAD = 2048,
    /* Reserve the rest of a final frame once remaining < RESERVE_FACTOR * received. */
    RESERVE_FACTOR = 8,
    /* This much of a large message must arrive within each ping_interval plus pong_timeout. */
    MESSAGE_PROGRESS = 16 * 1024,
    /* Reserved after a saved message, so that other handlers' states do not double the buffer. */
    SAVE_HEADROOM = 4096,
};

/* The text that this thread's handlers are reading. Sending it on needs no second check. */
static _Thread_local const fk_bytes *valid_text __attribute__((tls_model("initial-exec")));

static inline bool is_valid(const fk_ws_message *message)
{
    return message->binary ||
           (valid_text && message->data.ptr == valid_text->ptr &&
            message->data.len == valid_text->len) ||
           fk_utf8_is_valid(message->data);
}

static bool is_live(const struct ws_connection *conn)
{
    return conn->state == WS_OPEN || conn->state == WS_CLOSING;
}

__attribute__((always_inline)) static inline void send_small_plain(fk_ctx *ctx, unsigned kind,
                                                                   fk_bytes payload)
{
    char frame[WS_MAX_SERVER_HEADER + MAX_SMALL_PAYLOAD];
    size_t header_size = ws_store_header(frame, kind, payload.len);

    assert(payload.len <= MAX_SMALL_PAYLOAD && "the payload is small");
    if (payload.len > 0)
        memcpy(frame + header_size, payload.ptr, payload.len);
    fk_write_bytes(ctx, fk_view(frame, header_size + payload.len));
}

static void send_small_masked(fk_ctx *ctx, unsigned kind, fk_bytes payload)
{
    char frame[WS_MAX_CLIENT_HEADER + MAX_SMALL_PAYLOAD];

    assert(payload.len <= MAX_SMALL_PAYLOAD && "the payload is small");
    fk_write_bytes(ctx, fk_view(frame, fk__ws_store_masked(frame, kind, payload)));
}

static void send_small(fk_ctx *ctx, unsigned kind, fk_bytes payload)
{
    const struct ws_connection *conn = fk_state(ctx);

    if (conn->is_client)
        send_small_masked(ctx, kind, payload);
    else
        send_small_plain(ctx, kind, payload);
}

/* Ends the pause of a yield(), unless send_pong() has a reason for it too. */
static void end_yield(fk_ctx *ctx, const struct ws_connection *conn)
{
    if (fk_is_writable(ctx) || conn->is_client)
        fk_resume(ctx);
}

/* Closing. */

static void send_close(fk_ctx *ctx, fk_ws_closure closure)
{
    char payload[WS_MAX_CONTROL];
    size_t len = MIN(closure.reason.len, sizeof payload - WS_CODE_SIZE);

    len = fk_utf8_scan(fk_slice(closure.reason, 0, len)).len;
    fk_store_be(payload, WS_CODE_SIZE, (uint64_t)closure.code);
    if (len > 0)
        memcpy(payload + WS_CODE_SIZE, closure.reason.ptr, len);
    send_small(ctx, WS_CLOSE,
               fk_view(payload, closure.code == FK_WS_NO_CODE ? 0 : WS_CODE_SIZE + len));
}

/* Sends this end's close frame, unless it has been sent, and waits for the peer's. */
static void start_close(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure)
{
    if (conn->state != WS_OPEN)
        return;
    if (closure.code != FK_WS_NO_CODE && !fk__ws_is_wire_code(closure.code)) {
        fk_log(FK_LOG_ERROR, "websocket: the close code %d cannot be sent", closure.code);
        closure.code = FK_WS_INTERNAL_ERROR;
    }
    conn->state = WS_CLOSING;
    end_yield(ctx, conn); /* its deadline is about to be replaced */
    fk_set_deadline(ctx, ws_options(ctx).close_timeout);
    send_close(ctx, closure);
}

/* Tells the application and closes the channel, unless that is done. */
static void finish_close(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure)
{
    if (!is_live(conn))
        return;
    conn->state = WS_CLOSED;
    fk_buf_clear(&conn->message);
    fk_set_deadline(ctx, FK_NEVER);
    fk_fire_event(ctx, FK_MSG(fk_ws_closure, &closure));
    fk_set_full(ctx, false);
    fk_close(ctx);
}

/* Tells the peer of an error, and closes without waiting for its reply (RFC 6455, 7.1.7). */
static void fail(fk_ctx *ctx, struct ws_connection *conn, enum ws_error error)
{
    fk_ws_closure closure = fk__ws_closure_for(error, conn->is_client);

    fk_log(FK_LOG_DEBUG, "websocket: closing with %d: %s", closure.code, closure.reason.ptr);
    start_close(ctx, conn, closure);
    finish_close(ctx, conn, (fk_ws_closure){ FK_WS_ABNORMAL, closure.reason });
}

/* Writing. */

/* As a chain, so that the socket can share the payload and not copy it. */
static bool send_large(fk_ctx *ctx, unsigned kind, fk_bytes payload)
{
    char header[WS_MAX_SERVER_HEADER];
    size_t header_size = ws_store_header(header, kind, payload.len);
    fk_chain frame = { 0 };
    bool built = fk_chain_add(&frame, fk_view(header, header_size)) == 0 &&
                 fk_chain_add(&frame, payload) == 0;

    if (built)
        fk_write(ctx, FK_MSG(fk_chain, &frame));
    fk_chain_clear(&frame);
    return built;
}

static bool send_large_masked(fk_ctx *ctx, unsigned kind, fk_bytes payload)
{
    fk_buf frame = { 0 };
    char *room = fk_buf_reserve(&frame, WS_MAX_CLIENT_HEADER + payload.len);

    if (!room)
        return false;
    fk_buf_commit(&frame, fk__ws_store_masked(room, kind, payload));
    fk_write_bytes(ctx, fk_buf_bytes(&frame));
    fk_buf_clear(&frame);
    return true;
}

static void send_data(fk_ctx *ctx, struct ws_connection *conn, unsigned kind, fk_bytes payload)
{
    if (payload.len <= MAX_SMALL_PAYLOAD)
        send_small(ctx, kind, payload);
    else if (!(conn->is_client ? send_large_masked : send_large)(ctx, kind, payload))
        fail(ctx, conn, WS_NO_MEMORY);
}

/*
 * All channels share one compressor, with the largest window. A peer that asked for a smaller one
 * can still read a message that fits in it, since nothing there refers further back.
 */
static bool fits_window(const struct ws_connection *conn, size_t len)
{
    return conn->window_bits == WS_MAX_WINDOW_BITS ||
           (conn->window_bits && len <= (size_t)1 << conn->window_bits);
}

/* Out of line, so that a plain message does not pay for its stack frame. */
__attribute__((noinline)) static void send_compressing(fk_ctx *ctx, struct ws_connection *conn,
                                                       const fk_ws_message *message)
{
    fk_ws_options options = ws_options(ctx);
    fk_buf deflated = { 0 };

    if (message->data.len <= options.max_compressed && fits_window(conn, message->data.len) &&
        options.compression->compress(fk_loop_of(ctx), &deflated, message->data))
        send_data(ctx, conn, ws_opcode_of(message) | WS_COMPRESSED, fk_buf_bytes(&deflated));
    else
        send_data(ctx, conn, ws_opcode_of(message), message->data);
    fk_buf_clear(&deflated);
}

/*
 * Returns whether a write must be dropped. A handler may write for as long as the channel is
 * writable, so a dropped write makes it unwritable. The flush comes first because TLS sends nothing
 * after that.
 */
static bool drop_unless_open(fk_ctx *ctx, const struct ws_connection *conn)
{
    if (conn->state == WS_OPEN)
        return false;
    if (fk_is_writable(ctx))
        fk_flush(ctx);
    if (fk_is_writable(ctx))
        fk_set_full(ctx, true);
    return true;
}

static void reject_write(fk_ctx *ctx, struct ws_connection *conn, const char *problem)
{
    if (drop_unless_open(ctx, conn))
        return;
    fk_log(FK_LOG_ERROR, "websocket: closing in place of a write: %s", problem);
    fail(ctx, conn, WS_INVALID_OUTPUT);
}

static void send_message(fk_ctx *ctx, struct ws_connection *conn, const fk_ws_message *message)
{
    if (drop_unless_open(ctx, conn))
        return;
    if (!is_valid(message))
        reject_write(ctx, conn, "a text is not UTF-8");
    else if (conn->window_bits)
        send_compressing(ctx, conn, message);
    else
        send_data(ctx, conn, ws_opcode_of(message), message->data);
}

/* A client cannot share a frame, because each of its frames needs a new mask. */
static void send_encoded(fk_ctx *ctx, struct ws_connection *conn, fk_bytes bytes)
{
    struct ws_encoded encoded;

    if (drop_unless_open(ctx, conn))
        return;
    if (!fk__ws_split_encoded(&encoded, bytes))
        reject_write(ctx, conn, "the bytes are not a frame from fk_ws_encode()");
    else if (conn->is_client)
        send_message(ctx, conn, &encoded.message);
    else if (encoded.compressed.len > 0 && fits_window(conn, encoded.message.data.len))
        fk_write_bytes(ctx, encoded.compressed);
    else
        fk_write_bytes(ctx, encoded.plain);
}

/*
 * Reading. A data frame's payload is consumed as it arrives, so it is copied once, and bad text is
 * found early. Only headers and control frames wait in the input until they are whole.
 *
 * A compressed message is gathered as it is, and expanded once it is whole. So zlib never has state
 * between two calls, which could not be saved.
 */

static enum ws_error read_close(fk_ctx *ctx, struct ws_connection *conn, fk_bytes payload)
{
    uint64_t code = FK_WS_NO_CODE;

    if (payload.len > 0 &&
        !(fk_take_be(&payload, WS_CODE_SIZE, &code) && fk__ws_is_wire_code((int)code)))
        return WS_BAD_CODE;
    if (!fk_utf8_is_valid(payload))
        return WS_BAD_REASON;

    fk_ws_closure closure = { (int)code, payload };
    start_close(ctx, conn, closure);
    finish_close(ctx, conn, closure);
    return WS_NO_ERROR;
}

/*
 * A client that does not read its pongs is not read from, until on_writability(). A client itself
 * reads on, or each end could wait for the other; the socket's max_queued bounds its pongs.
 */
static void send_pong(fk_ctx *ctx, const struct ws_connection *conn, fk_bytes payload)
{
    fk_set_full(ctx, false); /* drop_unless_open() may have set it */
    send_small(ctx, WS_PONG, payload);
    if (!fk_is_writable(ctx) && !conn->is_client)
        fk_pause(ctx);
}

static inline void fire_message(fk_ctx *ctx, const struct ws_connection *conn, unsigned opcode,
                                fk_bytes data)
{
    fk_ws_message message = { data, opcode == WS_BINARY };
    const fk_bytes *outer = valid_text;

    valid_text = message.binary ? NULL : &data;
    if (conn->read_state != WS_READ_DISCARDING)
        fk_fire_read(ctx, FK_MSG(fk_ws_message, &message));
    valid_text = outer;
}

/* A control frame or an unfragmented message, whose whole payload is in `*in` and fits the stack.
 */
static inline enum ws_error read_small(fk_ctx *ctx, struct ws_connection *conn,
                                       struct ws_frame *frame, fk_bytes *in)
{
    char buffer[MAX_SMALL_PAYLOAD];
    size_t len = (size_t)frame->left;
    bool is_ascii = fk__ws_unmask(frame, buffer, fk_slice(*in, 0, len));
    fk_bytes payload = fk_view(buffer, len);

    *in = fk_skip(*in, payload.len);
    if (frame->opcode == WS_TEXT && !is_ascii && !fk_utf8_is_valid(payload))
        return WS_BAD_TEXT;
    if (!ws_is_control(frame->opcode))
        fire_message(ctx, conn, frame->opcode, payload);
    else if (frame->opcode == WS_PING)
        send_pong(ctx, conn, payload);
    return frame->opcode == WS_CLOSE ? read_close(ctx, conn, payload) : WS_NO_ERROR;
}

static bool message_is_whole(const struct ws_connection *conn)
{
    return conn->frame.final && conn->frame.left == 0;
}

/*
 * Returns false if memory is short. The buffer grows with the bytes that arrive, and not with the
 * announced length. An unfinished message may not take the last of the spare memory.
 */
static bool append_payload(const fk_ctx *ctx, struct ws_connection *conn, fk_bytes masked)
{
    fk_buf *message = &conn->message;
    const fk_block *before = message->block;
    bool reserves_rest =
        conn->frame.final && conn->frame.left / RESERVE_FACTOR < fk_buf_len(message) + masked.len;
    size_t wanted = reserves_rest ? (size_t)conn->frame.left : masked.len;
    bool comes_whole = !before && conn->frame.final && masked.len == conn->frame.left;

    if (!comes_whole && wanted > (size_t)(message->limit - message->end)) {
        fk_make_room(ctx, fk_buf_len(message) + MAX(fk_buf_len(message), wanted));
        if (!is_live(conn)) /* making room can run handlers, which may close */
            return false;
    }
    char *room = fk_buf_reserve(message, wanted);
    if (!room)
        return false;
    if (fk__ws_unmask(&conn->frame, room, masked) && conn->validated == fk_buf_len(message))
        conn->validated += masked.len;
    fk_buf_commit(message, masked.len);
    return message_is_whole(conn) || message->block == before ||
           fk_loop_spare_memory(fk_loop_of(ctx)) > 0;
}

static bool validate_text(struct ws_connection *conn)
{
    fk_utf8_prefix prefix = fk_utf8_scan(fk_skip(fk_buf_bytes(&conn->message), conn->validated));

    conn->validated += prefix.len;
    return prefix.status == FK_UTF8_VALID ||
           (prefix.status == FK_UTF8_INCOMPLETE && !message_is_whole(conn));
}

static fk_bytes contents(const fk_buf *buf)
{
    return fk_buf_len(buf) ? fk_buf_bytes(buf) : FK_LIT("");
}

static enum ws_error fire_expanded(fk_ctx *ctx, const struct ws_connection *conn, unsigned opcode,
                                   fk_bytes deflated)
{
    fk_ws_options options = ws_options(ctx);
    fk_buf data = { 0 };
    enum ws_error error =
        options.compression->expand(fk_loop_of(ctx), &data, deflated, options.max_message);

    if (error <= WS_YIELD && opcode == WS_TEXT && !fk_utf8_is_valid(contents(&data)))
        error = WS_BAD_TEXT;
    if (error <= WS_YIELD)
        fire_message(ctx, conn, opcode, contents(&data));
    fk_buf_clear(&data);
    return error;
}

/* Detach the buffer before firing: a handler that closes the connection would clear it. */
static enum ws_error finish_message(fk_ctx *ctx, struct ws_connection *conn)
{
    fk_buf data = conn->message;
    unsigned kind = conn->message_kind;
    enum ws_error error = WS_NO_ERROR;

    conn->message = (fk_buf){ 0 };
    conn->message_kind = 0;
    conn->validated = 0;
    if (!(kind & WS_COMPRESSED))
        fire_message(ctx, conn, kind, contents(&data));
    else if (conn->read_state != WS_READ_DISCARDING)
        error = fire_expanded(ctx, conn, kind ^ WS_COMPRESSED, contents(&data));
    fk_buf_clear(&data);
    return error;
}

static enum ws_error read_payload(fk_ctx *ctx, struct ws_connection *conn, fk_bytes *in)
{
    fk_bytes masked = fk_slice(*in, 0, (size_t)MIN(in->len, conn->frame.left));

    *in = fk_skip(*in, masked.len);
    if (masked.len > 0 && !append_payload(ctx, conn, masked))
        return WS_NO_MEMORY;
    if (conn->message_kind == WS_TEXT && !validate_text(conn))
        return WS_BAD_TEXT;
    return message_is_whole(conn) ? finish_message(ctx, conn) : WS_NO_ERROR;
}

static enum ws_error read_frame(fk_ctx *ctx, struct ws_connection *conn, fk_bytes *in)
{
    struct ws_frame frame;
    size_t limit = ws_options(ctx).max_message;
    struct ws_rules rules = {
        .room = limit - MIN(limit, fk_buf_len(&conn->message)), /* a reload may have lowered it */
        .mid_message = conn->message_kind != 0,
        .from_server = conn->is_client,
        .may_compress = conn->window_bits != 0,
    };

    enum ws_error error = fk__ws_parse_header(&frame, in, &rules);
    if (error)
        return error;
    if (frame.final && frame.opcode != WS_CONTINUATION && !frame.compressed &&
        frame.left <= MIN(in->len, MAX_SMALL_PAYLOAD))
        return read_small(ctx, conn, &frame, in);
    if (ws_is_control(frame.opcode))
        return WS_INCOMPLETE;

    conn->frame = frame;
    if (frame.opcode != WS_CONTINUATION)
        conn->message_kind = frame.opcode | (frame.compressed ? WS_COMPRESSED : 0);
    return read_payload(ctx, conn, in);
}

/* The handler's events. */

static size_t message_progress(const struct ws_connection *conn)
{
    return fk_buf_len(&conn->message) / MESSAGE_PROGRESS;
}

static void restart_ping_timer(fk_ctx *ctx, struct ws_connection *conn)
{
    conn->read_state = WS_READ_NORMAL;
    fk_set_deadline(ctx, ws_options(ctx).ping_interval);
}

/* Reads no more until on_deadline(), so that small messages which expand cannot hold the loop. */
static void yield(fk_ctx *ctx, struct ws_connection *conn)
{
    if (conn->state != WS_OPEN)
        return;
    conn->read_state = WS_READ_NORMAL;
    fk_pause(ctx);
    fk_set_deadline(ctx, 0);
}

void fk__ws_end_abnormally(fk_ctx *stage, const char *cause)
{
    finish_close(stage, fk_state(stage), (fk_ws_closure){ FK_WS_ABNORMAL, fk_text(cause) });
}

static void on_removed(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);
    fk_buf_clear(&conn->message);
}

/* The 101 response comes as an event, once it has been sent or a client has checked it. */
static void on_event(fk_ctx *ctx, fk_msg event)
{
    struct ws_connection *conn = fk_state(ctx);

    if (FK_AS(fk_http_response, event) &&
        conn->state == (conn->is_client ? WS_OPEN : WS_CONNECTING)) {
        conn->state = WS_OPEN;
        restart_ping_timer(ctx, conn);
    }
    fk_fire_event(ctx, event);
}

/*
 * Any input counts as a pong: a peer in the middle of a long frame cannot send one. But while a
 * large message is unfinished only its growth counts, or a peer could hold the memory for ever.
 */
__attribute__((noinline)) static ssize_t decode(fk_ctx *ctx, struct ws_connection *conn,
                                                fk_bytes in)
{
    if (conn->state == WS_CONNECTING) {
        fk_log(FK_LOG_ERROR, "websocket: the stage must follow the HTTP codec");
        return -EINVAL;
    }
    if (conn->state == WS_CLOSED)
        return (ssize_t)in.len;

    size_t progress = message_progress(conn);
    fk_bytes rest = in;
    enum ws_error error =
        conn->frame.left ? read_payload(ctx, conn, &rest) : read_frame(ctx, conn, &rest);

    if (error == WS_YIELD) {
        yield(ctx, conn);
        return (ssize_t)(in.len - rest.len);
    }
    if (error > WS_YIELD)
        fail(ctx, conn, error);
    if (conn->state == WS_CLOSED)
        return (ssize_t)in.len;
    if (conn->state == WS_OPEN && (progress == 0 || message_progress(conn) != progress))
        restart_ping_timer(ctx, conn);
    return error ? 0 : (ssize_t)(in.len - rest.len);
}

/*
 * A shortcut for the commonest frame: a client's whole, plain and valid message, whose length fits
 * in the second byte. Returns its size, or 0 if `in` starts with anything else.
 */
static size_t read_short_message(fk_ctx *ctx, const struct ws_connection *conn, fk_bytes in)
{
    enum { HEADER = 2 + WS_MASK_SIZE };
    char payload[WS_LENGTH_IN_16];

    if (in.len < HEADER || conn->message_kind || conn->is_client)
        return 0;
    unsigned opcode = (uint8_t)in.ptr[0] ^ (unsigned)WS_FINAL_BIT;
    size_t len = (uint8_t)in.ptr[1] ^ (unsigned)WS_MASK_BIT;
    if ((opcode != WS_TEXT && opcode != WS_BINARY) || len >= WS_LENGTH_IN_16 ||
        len > in.len - HEADER || len > ws_options(ctx).max_message)
        return 0;

    uint32_t mask = (uint32_t)fk_load_le(in.ptr + 2, WS_MASK_SIZE);
    if (!ws_apply_mask(payload, fk_slice(in, HEADER, len), mask) && opcode == WS_TEXT &&
        !fk_utf8_is_valid(fk_view(payload, len)))
        return 0;
    fire_message(ctx, conn, opcode, fk_view(payload, len));
    return HEADER + len;
}

/* After a short message, the call for the rest of the input can restart the timer. */
static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    struct ws_connection *conn = fk_state(ctx);
    size_t used = conn->state == WS_OPEN ? read_short_message(ctx, conn, in) : 0;

    if (used == 0)
        return decode(ctx, conn, in);
    if (conn->state == WS_OPEN && (used == in.len || conn->read_state == WS_READ_PINGED))
        restart_ping_timer(ctx, conn);
    return (ssize_t)(conn->state == WS_CLOSED ? in.len : used);
}

static size_t held_input(fk_ctx *ctx)
{
    const struct ws_connection *conn = fk_state(ctx);
    return (size_t)(conn->message.limit - conn->message.start);
}

static void close_and_discard(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure)
{
    conn->read_state = WS_READ_DISCARDING;
    start_close(ctx, conn, closure);
}

__attribute__((noinline)) static void encode(fk_ctx *ctx, struct ws_connection *conn, fk_msg msg)
{
    bool upgraded = conn->state != WS_CONNECTING;

    if (upgraded && msg.type == &fk_ws_message_type)
        send_message(ctx, conn, msg.body);
    else if (upgraded && msg.type == &fk_bytes_type)
        send_encoded(ctx, conn, *FK_AS(fk_bytes, msg));
    else if (upgraded && (msg.type == &fk_chain_type || msg.type == &fk_file_region_type))
        reject_write(ctx, conn, "a chain or a file is not a frame from fk_ws_encode()");
    else if (upgraded && msg.type == &fk_ws_closure_type)
        close_and_discard(ctx, conn, *FK_AS(fk_ws_closure, msg));
    else if (msg.type == &fk_ws_closure_type)
        fk_close(ctx);
    else
        fk_write(ctx, msg);
}

/* The usual case comes first: a server's small message, uncompressed. */
static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct ws_connection *conn = fk_state(ctx);
    const fk_ws_message *message = FK_AS(fk_ws_message, msg);

    if (message && conn->state == WS_OPEN && !conn->is_client && !conn->window_bits &&
        message->data.len <= MAX_SMALL_PAYLOAD && is_valid(message))
        send_small_plain(ctx, ws_opcode_of(message), message->data);
    else
        encode(ctx, conn, msg);
}

static void on_close(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);
    int code = conn->close_code ? conn->close_code : FK_WS_NORMAL;

    if (fk_has_unhandled_error(ctx))
        code = FK_WS_INTERNAL_ERROR;
    if (is_live(conn))
        close_and_discard(ctx, conn, (fk_ws_closure){ code, FK_LIT("") });
    else
        fk_close(ctx);
}

/* The application may write a last message, and still reads those that are in flight. */
static void on_drain(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);

    conn->close_code = FK_WS_GOING_AWAY;
    fk_fire_drain(ctx);
    conn->close_code = 0;
    start_close(ctx, conn, (fk_ws_closure){ FK_WS_GOING_AWAY, FK_LIT("") });
}

/*
 * On an open channel, -ENOMEM means that input could not be stored, and -ECONNRESET that TLS was
 * cut off, so that no close frame will come.
 */
static void on_error(fk_ctx *ctx, int err)
{
    struct ws_connection *conn = fk_state(ctx);

    if (err == -ENOMEM && fk_is_open(ctx) && is_live(conn)) {
        fail(ctx, conn, WS_NO_MEMORY);
        return;
    }
    if (err == -ECONNRESET && fk_is_open(ctx))
        fk__ws_end_abnormally(ctx, "the connection was lost");
    conn->close_code = FK_WS_INTERNAL_ERROR;
    fk_fire_error(ctx, err);
    conn->close_code = 0;
}

static void on_input_end(fk_ctx *ctx)
{
    fk__ws_end_abnormally(ctx, "the input ended without a close frame");
    fk_close(ctx);
}

static void on_inactive(fk_ctx *ctx)
{
    fk__ws_end_abnormally(ctx, "the connection was lost");
    fk_fire_inactive(ctx);
}

/*
 * A peer that has taken a backlog is alive, and the ping may have been stuck behind that backlog.
 * After the close frame, later handlers are not told to write again.
 */
static void on_writability(fk_ctx *ctx, bool writable)
{
    struct ws_connection *conn = fk_state(ctx);

    if (writable)
        fk_resume(ctx);
    if (writable && conn->state == WS_OPEN)
        restart_ping_timer(ctx, conn);
    if (!writable || conn->state == WS_CONNECTING || conn->state == WS_OPEN)
        fk_fire_writability(ctx, writable);
}

static void on_deadline(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);

    if (conn->state == WS_CLOSING) {
        fk__ws_end_abnormally(ctx, conn->is_client ? "the server did not answer the close frame"
                                                   : "the client did not answer the close frame");
    } else if (fk_is_paused(ctx)) {
        end_yield(ctx, conn);
        restart_ping_timer(ctx, conn); /* the pong may be waiting unread */
    } else if (conn->read_state == WS_READ_PINGED) {
        fail(ctx, conn, message_progress(conn) ? WS_MESSAGE_TIMEOUT : WS_PONG_TIMEOUT);
    } else {
        fk_ws_options options = ws_options(ctx);
        bool needs_pong = options.pong_timeout != FK_NEVER;
        conn->read_state = needs_pong ? WS_READ_PINGED : WS_READ_NORMAL;
        fk_set_deadline(ctx, needs_pong ? options.pong_timeout : options.ping_interval);
        send_small(ctx, WS_PING, FK_LIT(""));
    }
}

/* An incomplete header or control frame moves as unconsumed input. A text is validated again. */
static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct ws_connection *conn = fk_state(ctx);

    fk_save_number(state, WS_STATE_VERSION);
    fk_save_number(state, conn->state);
    fk_save_number(state, conn->read_state == WS_READ_PINGED);
    fk_save_number(state, conn->read_state == WS_READ_DISCARDING);
    fk_save_number(state, conn->frame.left);
    fk_save_number(state, conn->frame.mask);
    fk_save_number(state, conn->frame.final);
    fk_save_number(state, conn->message_kind);
    fk_save_number(state, conn->window_bits);
    fk_save_bytes(state, fk_text(conn->protocol ? conn->protocol : ""));
    if (fk_buf_len(&conn->message) > SAVE_HEADROOM)
        fk_buf_reserve(state, fk_buf_len(&conn->message) + SAVE_HEADROOM);
    fk_save_bytes(state, fk_buf_bytes(&conn->message));
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct ws_connection *conn = fk_state(ctx);
    fk_saved saved = { .rest = state };
    uint64_t version = fk_restore_number(&saved);
    if (version < 1 || version > WS_STATE_VERSION)
        return -EPROTO;

    conn->state = (enum ws_state)fk_restore_number(&saved);
    if (fk_restore_number(&saved))
        conn->read_state = WS_READ_PINGED;
    if (fk_restore_number(&saved))
        conn->read_state = WS_READ_DISCARDING;
    conn->frame.left = fk_restore_number(&saved);
    conn->frame.mask = (uint32_t)fk_restore_number(&saved);
    conn->frame.final = fk_restore_number(&saved);
    conn->message_kind = (uint8_t)fk_restore_number(&saved);
    conn->window_bits = version >= 2 ? (uint8_t)fk_restore_number(&saved) : 0;
    fk_bytes protocol = fk_restore_bytes(&saved);
    fk_buf_put(&conn->message, fk_restore_bytes(&saved));
    if (!fk_restored_all(&saved) || conn->window_bits > WS_MAX_WINDOW_BITS ||
        ((conn->message_kind & WS_COMPRESSED) && !conn->window_bits))
        return -EPROTO;

    conn->protocol = ws_find_protocol(ctx, protocol);
    if ((protocol.len > 0 && !conn->protocol) ||
        (conn->window_bits && !ws_options(ctx).compression)) {
        start_close(ctx, conn, (fk_ws_closure){ FK_WS_GOING_AWAY, FK_LIT("") });
        return -EPROTONOSUPPORT;
    }
    if (conn->message.failed) {
        start_close(ctx, conn, fk__ws_closure_for(WS_NO_MEMORY, conn->is_client));
        return -ENOMEM;
    }
    return 0;
}

static void copy_options(fk_copier *copier, void *config)
{
    fk_ws_options *options = config;

    options->origins = fk_copy_texts(copier, options->origins);
    options->protocols = fk_copy_texts(copier, options->protocols);
}

static int become_client(fk_ctx *ctx, const void *cfg)
{
    struct ws_connection *conn = fk_state(ctx);

    (void)cfg;
    conn->is_client = true;
    conn->state = WS_OPEN;
    return 0;
}

#define EITHER_END                                                                                 \
    .name = WS_STAGE_NAME, .untimed = true, .config_size = sizeof(fk_ws_options),                  \
    .copy_config = copy_options, .state_size = sizeof(struct ws_connection),                       \
    .on_removed = on_removed, .on_event = on_event, .on_decode = on_decode,                        \
    .held_input = held_input, .on_input_end = on_input_end, .on_writability = on_writability,      \
    .on_drain = on_drain, .on_error = on_error, .on_inactive = on_inactive, .on_write = on_write,  \
    .on_close = on_close, .on_deadline = on_deadline, .on_save = on_save,                          \
    .on_restore = on_restore, .state_version = WS_STATE_VERSION, .oldest_state_version = 1

fk_stage fk_ws_server(const fk_ws_options *options)
{
    static const fk_handler server = { EITHER_END };

    return (fk_stage){ .handler = &server, .cfg = options };
}

fk_stage fk__ws_client_stage(const fk_ws_options *options)
{
    static const fk_handler client = { EITHER_END, .on_added = become_client };

    return (fk_stage){ .handler = &client, .cfg = options };
}
