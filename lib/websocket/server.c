/* The stage as a handler: the life of a WebSocket, its deadlines and its end. */
#include "lib/websocket/inbound.h"
#include "lib/websocket/outbound.h"
#include "lib/websocket/saved.h"

#include <fyke/file.h>
#include <fyke/log.h>

#include <errno.h>

/* So much of a large message is due within each ping_interval and pong_timeout. */
enum { STRIDE = 16 * 1024 };

static size_t strides_held(const struct ws_connection *conn)
{
    return fk_buf_len(&conn->message) / STRIDE;
}

static void restart_silence(fk_ctx *ctx, struct ws_connection *conn)
{
    conn->pinged = false;
    fk_set_deadline(ctx, ws_options(ctx).ping_interval);
}

static void end_abnormally(fk_ctx *ctx, const char *cause)
{
    fk__ws_end(ctx, fk_state(ctx), (fk_ws_closure){ FK_WS_ABNORMAL, fk_text(cause) });
}

static void on_removed(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);
    fk_buf_clear(&conn->message);
}

/* The HTTP codec fires a 101 that it has sent. */
static void on_event(fk_ctx *ctx, fk_msg event)
{
    struct ws_connection *conn = fk_state(ctx);

    if (FK_AS(fk_http_response, event) && conn->phase == WS_HTTP) {
        conn->phase = WS_OPEN;
        restart_silence(ctx, conn);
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

    if (conn->phase == WS_HTTP) {
        fk_log(FK_LOG_ERROR, "websocket: the stage must follow the HTTP codec");
        return -EINVAL;
    }
    if (conn->phase == WS_CLOSED)
        return (ssize_t)in.len;

    size_t strides = strides_held(conn);
    size_t used = fk__ws_read(ctx, conn, in);
    if (conn->phase == WS_OPEN && (strides == 0 || strides_held(conn) != strides))
        restart_silence(ctx, conn);
    return (ssize_t)used;
}

static size_t held_input(fk_ctx *ctx)
{
    const struct ws_connection *conn = fk_state(ctx);
    return (size_t)(conn->message.limit - conn->message.start);
}

static void close_for_application(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure)
{
    conn->deaf = true;
    fk__ws_begin_closing(ctx, conn, closure);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct ws_connection *conn = fk_state(ctx);
    bool upgraded = conn->phase != WS_HTTP;

    if (upgraded && msg.type == &fk_ws_message_type)
        fk__ws_send_message(ctx, conn, msg.body);
    else if (upgraded && msg.type == &fk_bytes_type)
        fk__ws_send_encoded(ctx, conn, *FK_AS(fk_bytes, msg));
    else if (upgraded && (msg.type == &fk_chain_type || msg.type == &fk_file_region_type))
        fk__ws_refuse_output(ctx, conn, "a chain or a file is not a frame from fk_ws_encode()");
    else if (upgraded && msg.type == &fk_ws_closure_type)
        close_for_application(ctx, conn, *FK_AS(fk_ws_closure, msg));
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
    if (ws_is_live(conn))
        close_for_application(ctx, conn, (fk_ws_closure){ .code = code });
    else
        fk_close(ctx);
}

/* The application may still write a farewell, and reads what the client had sent by then. */
static void on_drain(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);

    conn->close_code = FK_WS_GOING_AWAY;
    fk_fire_drain(ctx);
    conn->close_code = 0;
    fk__ws_begin_closing(ctx, conn, (fk_ws_closure){ .code = FK_WS_GOING_AWAY });
}

/*
 * On an open channel, -ENOMEM means that input could not be stored, and -ECONNRESET that TLS was
 * cut off, so that no close frame will come.
 */
static void on_error(fk_ctx *ctx, int err)
{
    struct ws_connection *conn = fk_state(ctx);

    if (err == -ENOMEM && fk_is_open(ctx) && ws_is_live(conn)) {
        fk__ws_fail(ctx, conn, WS_NO_MEMORY);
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
 * A client that has taken a backlog is alive, and a ping may have been at the end of it. After the
 * close frame, the room is of no use to later handlers.
 */
static void on_writability(fk_ctx *ctx, bool writable)
{
    struct ws_connection *conn = fk_state(ctx);

    if (writable)
        fk_resume(ctx);
    if (writable && conn->phase == WS_OPEN)
        restart_silence(ctx, conn);
    if (!writable || conn->phase == WS_HTTP || conn->phase == WS_OPEN)
        fk_fire_writability(ctx, writable);
}

static void on_deadline(fk_ctx *ctx)
{
    struct ws_connection *conn = fk_state(ctx);

    if (conn->phase == WS_CLOSING) {
        end_abnormally(ctx, "the client did not answer the close frame");
    } else if (fk_is_paused(ctx)) {
        restart_silence(ctx, conn); /* it is the server that is not listening */
    } else if (conn->pinged) {
        fk__ws_fail(ctx, conn, strides_held(conn) ? WS_MESSAGE_OVERDUE : WS_PONG_OVERDUE);
    } else {
        fk_ws_options options = ws_options(ctx);
        conn->pinged = options.pong_timeout != FK_NEVER;
        fk_set_deadline(ctx, conn->pinged ? options.pong_timeout : options.ping_interval);
        fk__ws_send_small(ctx, WS_PING, FK_LIT(""));
    }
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
    .on_save = fk__ws_save,
    .on_restore = fk__ws_restore,
    .state_version = WS_STATE_VERSION,
};

fk_stage fk_ws_server(const fk_ws_options *options)
{
    return (fk_stage){ .handler = &websocket, .cfg = options };
}
