/*
 * The WebSocket stage as a pipeline handler, once handshake.c has accepted a request: reading and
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
enum { WS_STATE_VERSION = 1 };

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

static bool is_live(const struct ws_connection *conn)
{
    return conn->state == WS_OPEN || conn->state == WS_CLOSING;
}

static void send_small(fk_ctx *ctx, enum ws_opcode opcode, fk_bytes payload)
{
    char frame[WS_MAX_SERVER_HEADER + MAX_SMALL_PAYLOAD];
    size_t header_size = fk__ws_store_header(frame, opcode, payload.len);

    assert(payload.len <= MAX_SMALL_PAYLOAD && "the payload is small");
    if (payload.len > 0)
        memcpy(frame + header_size, payload.ptr, payload.len);
    fk_write_bytes(ctx, fk_view(frame, header_size + payload.len));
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

/* Sends the server's close frame, unless it has been sent, and waits for the client's. */
static void start_close(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure)
{
    if (conn->state != WS_OPEN)
        return;
    if (closure.code != FK_WS_NO_CODE && !fk__ws_is_wire_code(closure.code)) {
        fk_log(FK_LOG_ERROR, "websocket: the close code %d cannot be sent", closure.code);
        closure.code = FK_WS_INTERNAL_ERROR;
    }
    conn->state = WS_CLOSING;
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

/* Tells the client of an error, and closes without waiting for its reply (RFC 6455, 7.1.7). */
static void fail(fk_ctx *ctx, struct ws_connection *conn, enum ws_error error)
{
    fk_ws_closure closure = fk__ws_closure_for(error);

    fk_log(FK_LOG_DEBUG, "websocket: closing with %d: %s", closure.code, closure.reason.ptr);
    start_close(ctx, conn, closure);
    finish_close(ctx, conn, (fk_ws_closure){ FK_WS_ABNORMAL, closure.reason });
}

/* Writing. */

/* As a chain, so that the socket can share the payload and not copy it. */
static bool send_large(fk_ctx *ctx, enum ws_opcode opcode, fk_bytes payload)
{
    char header[WS_MAX_SERVER_HEADER];
    size_t header_size = fk__ws_store_header(header, opcode, payload.len);
    fk_chain frame = { 0 };
    bool built = fk_chain_add(&frame, fk_view(header, header_size)) == 0 &&
                 fk_chain_add(&frame, payload) == 0;

    if (built)
        fk_write(ctx, FK_MSG(fk_chain, &frame));
    fk_chain_clear(&frame);
    return built;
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
    if (!message->binary && !fk_utf8_is_valid(message->data))
        reject_write(ctx, conn, "a text is not UTF-8");
    else if (message->data.len <= MAX_SMALL_PAYLOAD)
        send_small(ctx, ws_opcode_of(message), message->data);
    else if (!send_large(ctx, ws_opcode_of(message), message->data))
        fail(ctx, conn, WS_NO_MEMORY);
}

static void send_encoded(fk_ctx *ctx, struct ws_connection *conn, fk_bytes frame)
{
    if (drop_unless_open(ctx, conn))
        return;
    if (fk__ws_is_server_frame(frame))
        fk_write_bytes(ctx, frame);
    else
        reject_write(ctx, conn, "the bytes are not a frame from fk_ws_encode()");
}

/*
 * Reading. A data frame's payload is consumed as it arrives, so it is copied once, and bad text is
 * found early. Only headers and control frames wait in the input until they are whole.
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

/* A client that does not read its pongs is not read from, until on_writability(). */
static void send_pong(fk_ctx *ctx, fk_bytes payload)
{
    fk_set_full(ctx, false); /* drop_unless_open() may have set it */
    send_small(ctx, WS_PONG, payload);
    if (!fk_is_writable(ctx))
        fk_pause(ctx);
}

static void fire_message(fk_ctx *ctx, const struct ws_connection *conn, unsigned opcode,
                         fk_bytes data)
{
    fk_ws_message message = { data, opcode == WS_BINARY };

    if (conn->read_state != WS_READ_DISCARDING)
        fk_fire_read(ctx, FK_MSG(fk_ws_message, &message));
}

/* A control frame or an unfragmented message, whose whole payload is in `*in` and fits the stack.
 */
static enum ws_error read_small(fk_ctx *ctx, struct ws_connection *conn, struct ws_frame *frame,
                                fk_bytes *in)
{
    char buffer[MAX_SMALL_PAYLOAD];
    fk_bytes payload = fk_view(buffer, (size_t)frame->left);

    fk__ws_unmask(frame, buffer, fk_slice(*in, 0, payload.len));
    *in = fk_skip(*in, payload.len);

    if (frame->opcode == WS_TEXT && !fk_utf8_is_valid(payload))
        return WS_BAD_TEXT;
    if (!ws_is_control(frame->opcode))
        fire_message(ctx, conn, frame->opcode, payload);
    else if (frame->opcode == WS_PING)
        send_pong(ctx, payload);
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
    fk__ws_unmask(&conn->frame, room, masked);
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

/* Detach the buffer before firing: a handler that closes the connection would clear it. */
static void finish_message(fk_ctx *ctx, struct ws_connection *conn)
{
    fk_buf data = conn->message;
    unsigned opcode = conn->message_opcode;

    conn->message = (fk_buf){ 0 };
    conn->message_opcode = 0;
    conn->validated = 0;
    fire_message(ctx, conn, opcode, fk_buf_len(&data) ? fk_buf_bytes(&data) : FK_LIT(""));
    fk_buf_clear(&data);
}

static enum ws_error read_payload(fk_ctx *ctx, struct ws_connection *conn, fk_bytes *in)
{
    fk_bytes masked = fk_slice(*in, 0, (size_t)MIN(in->len, conn->frame.left));

    *in = fk_skip(*in, masked.len);
    if (masked.len > 0 && !append_payload(ctx, conn, masked))
        return WS_NO_MEMORY;
    if (conn->message_opcode == WS_TEXT && !validate_text(conn))
        return WS_BAD_TEXT;
    if (message_is_whole(conn))
        finish_message(ctx, conn);
    return WS_NO_ERROR;
}

static enum ws_error read_frame(fk_ctx *ctx, struct ws_connection *conn, fk_bytes *in)
{
    struct ws_frame frame;
    size_t limit = ws_options(ctx).max_message;
    size_t room = limit - MIN(limit, fk_buf_len(&conn->message)); /* a reload may have lowered it */

    enum ws_error error = fk__ws_parse_header(&frame, in, conn->message_opcode != 0, room);
    if (error)
        return error;
    if (frame.final && frame.opcode != WS_CONTINUATION &&
        frame.left <= MIN(in->len, MAX_SMALL_PAYLOAD))
        return read_small(ctx, conn, &frame, in);
    if (ws_is_control(frame.opcode))
        return WS_INCOMPLETE;

    conn->frame = frame;
    if (frame.opcode != WS_CONTINUATION)
        conn->message_opcode = frame.opcode;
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

static void end_abnormally(fk_ctx *ctx, const char *cause)
{
    finish_close(ctx, fk_state(ctx), (fk_ws_closure){ FK_WS_ABNORMAL, fk_text(cause) });
}

static void on_removed(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);
    fk_buf_clear(&conn->message);
}

/* The HTTP codec fires the 101 response as an event once it has sent it. */
static void on_event(fk_ctx *ctx, fk_msg event)
{
    struct ws_connection *conn = fk_state(ctx);

    if (FK_AS(fk_http_response, event) && conn->state == WS_CONNECTING) {
        conn->state = WS_OPEN;
        restart_ping_timer(ctx, conn);
    }
    fk_fire_event(ctx, event);
}

/*
 * Any input counts as a pong: a client in the middle of a long frame cannot send one. But while a
 * large message is unfinished only its growth counts, or a client could hold the memory for ever.
 */
static ssize_t on_decode(fk_ctx *ctx, fk_bytes in)
{
    struct ws_connection *conn = fk_state(ctx);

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

    if (error > WS_INCOMPLETE)
        fail(ctx, conn, error);
    if (conn->state == WS_CLOSED)
        return (ssize_t)in.len;
    if (conn->state == WS_OPEN && (progress == 0 || message_progress(conn) != progress))
        restart_ping_timer(ctx, conn);
    return error ? 0 : (ssize_t)(in.len - rest.len);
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

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct ws_connection *conn = fk_state(ctx);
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
        end_abnormally(ctx, "the connection was lost");
    conn->close_code = FK_WS_INTERNAL_ERROR;
    fk_fire_error(ctx, err);
    conn->close_code = 0;
}

static void on_input_end(fk_ctx *ctx)
{
    end_abnormally(ctx, "the input ended without a close frame");
    fk_close(ctx);
}

static void on_inactive(fk_ctx *ctx)
{
    end_abnormally(ctx, "the connection was lost");
    fk_fire_inactive(ctx);
}

/*
 * A client that has taken a backlog is alive, and the ping may have been stuck behind that backlog.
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
        end_abnormally(ctx, "the client did not answer the close frame");
    } else if (fk_is_paused(ctx)) {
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
    fk_save_number(state, conn->message_opcode);
    fk_save_bytes(state, fk_text(conn->protocol ? conn->protocol : ""));
    if (fk_buf_len(&conn->message) > SAVE_HEADROOM)
        fk_buf_reserve(state, fk_buf_len(&conn->message) + SAVE_HEADROOM);
    fk_save_bytes(state, fk_buf_bytes(&conn->message));
    return 0;
}

static const char *find_protocol(const fk_ctx *ctx, fk_bytes name)
{
    for (const char *const *each = ws_options(ctx).protocols; each && *each; each++)
        if (fk_equal(fk_text(*each), name))
            return *each;
    return NULL;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct ws_connection *conn = fk_state(ctx);
    fk_saved saved = { .rest = state };
    if (fk_restore_number(&saved) != WS_STATE_VERSION)
        return -EPROTO;

    conn->state = (enum ws_state)fk_restore_number(&saved);
    if (fk_restore_number(&saved))
        conn->read_state = WS_READ_PINGED;
    if (fk_restore_number(&saved))
        conn->read_state = WS_READ_DISCARDING;
    conn->frame.left = fk_restore_number(&saved);
    conn->frame.mask = (uint32_t)fk_restore_number(&saved);
    conn->frame.final = fk_restore_number(&saved);
    conn->message_opcode = (uint8_t)fk_restore_number(&saved);
    fk_bytes protocol = fk_restore_bytes(&saved);
    fk_buf_put(&conn->message, fk_restore_bytes(&saved));
    if (!fk_restored_all(&saved))
        return -EPROTO;

    conn->protocol = find_protocol(ctx, protocol);
    if (protocol.len > 0 && !conn->protocol) {
        start_close(ctx, conn, (fk_ws_closure){ FK_WS_GOING_AWAY, FK_LIT("") });
        return -EPROTONOSUPPORT;
    }
    if (conn->message.failed) {
        start_close(ctx, conn, fk__ws_closure_for(WS_NO_MEMORY));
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

static const fk_handler websocket = {
    .name = WS_STAGE_NAME,
    .config_size = sizeof(fk_ws_options),
    .copy_config = copy_options,
    .state_size = sizeof(struct ws_connection),
    .on_removed = on_removed,
    .on_event = on_event,
    .on_decode = on_decode,
    .held_input = held_input,
    .on_input_end = on_input_end,
    .on_writability = on_writability,
    .on_drain = on_drain,
    .on_error = on_error,
    .on_inactive = on_inactive,
    .on_write = on_write,
    .on_close = on_close,
    .on_deadline = on_deadline,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = WS_STATE_VERSION,
};

fk_stage fk_ws_server(const fk_ws_options *options)
{
    return (fk_stage){ .handler = &websocket, .cfg = options };
}
