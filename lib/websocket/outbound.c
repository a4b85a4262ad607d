/*
 * A write can call the application back, which may write or close in turn. So each frame is one
 * write, and the phase changes before it.
 */
#include "lib/websocket/outbound.h"

#include <fyke/integer.h>
#include <fyke/log.h>
#include <fyke/utf8.h>

#include <errno.h>
#include <sys/param.h>

enum { MAX_SMALL_PAYLOAD = 2048 };

void fk__ws_send_small(fk_ctx *ctx, enum ws_opcode opcode, fk_bytes payload)
{
    char frame[WS_MAX_OWN_HEADER + MAX_SMALL_PAYLOAD];
    size_t header_size = fk__ws_store_header(frame, opcode, payload.len);

    assert(payload.len <= MAX_SMALL_PAYLOAD && "the payload is small");
    if (payload.len > 0)
        memcpy(frame + header_size, payload.ptr, payload.len);
    fk_write_bytes(ctx, fk_view(frame, header_size + payload.len));
}

/* As a chain, so that the socket can share the payload and not copy it. */
static bool send_large(fk_ctx *ctx, enum ws_opcode opcode, fk_bytes payload)
{
    char header[WS_MAX_OWN_HEADER];
    size_t header_size = fk__ws_store_header(header, opcode, payload.len);
    fk_chain frame = { 0 };
    bool built = fk_chain_add(&frame, fk_view(header, header_size)) == 0 &&
                 fk_chain_add(&frame, payload) == 0;

    if (built)
        fk_write(ctx, FK_MSG(fk_chain, &frame));
    fk_chain_clear(&frame);
    return built;
}

static enum ws_opcode opcode_of(const fk_ws_message *message)
{
    return message->binary ? WS_BINARY : WS_TEXT;
}

static bool is_sendable(const fk_ws_message *message)
{
    return message->binary || fk_utf8_is_valid(message->data);
}

int fk_ws_encode(fk_bytes *frame, const fk_ws_message *message)
{
    *frame = (fk_bytes){ 0 };
    if (!is_sendable(message))
        return -EILSEQ;

    fk_buf buf = { 0 };
    char *room = fk_buf_reserve(&buf, WS_MAX_OWN_HEADER + message->data.len);
    if (!room)
        return -ENOMEM;
    fk_buf_commit(&buf, fk__ws_store_header(room, opcode_of(message), message->data.len));
    fk_buf_put(&buf, message->data);

    int err = fk_keep(frame, fk_buf_bytes(&buf));
    fk_buf_clear(&buf);
    return err;
}

/*
 * A handler may write for as long as the channel is writable, so a write that is dropped must end
 * that. TLS sends nothing while it is unwritable, so what that has goes first.
 */
static bool drops_output(fk_ctx *ctx, const struct ws_connection *conn)
{
    if (conn->phase == WS_OPEN)
        return false;
    if (fk_is_writable(ctx))
        fk_flush(ctx);
    if (fk_is_writable(ctx))
        fk_set_full(ctx, true);
    return true;
}

void fk__ws_refuse_output(fk_ctx *ctx, struct ws_connection *conn, const char *flaw)
{
    if (drops_output(ctx, conn))
        return;
    fk_log(FK_LOG_ERROR, "websocket: closing in place of a write: %s", flaw);
    fk__ws_fail(ctx, conn, WS_INVALID_OUTPUT);
}

void fk__ws_send_message(fk_ctx *ctx, struct ws_connection *conn, const fk_ws_message *message)
{
    if (drops_output(ctx, conn))
        return;
    if (!is_sendable(message))
        fk__ws_refuse_output(ctx, conn, "a text is not UTF-8");
    else if (message->data.len <= MAX_SMALL_PAYLOAD)
        fk__ws_send_small(ctx, opcode_of(message), message->data);
    else if (!send_large(ctx, opcode_of(message), message->data))
        fk__ws_fail(ctx, conn, WS_NO_MEMORY);
}

void fk__ws_send_encoded(fk_ctx *ctx, struct ws_connection *conn, fk_bytes frame)
{
    if (drops_output(ctx, conn))
        return;
    if (fk__ws_is_own_frame(frame))
        fk_write_bytes(ctx, frame);
    else
        fk__ws_refuse_output(ctx, conn, "the bytes are not a frame from fk_ws_encode()");
}

static void send_close(fk_ctx *ctx, fk_ws_closure closure)
{
    char payload[WS_MAX_CONTROL];
    size_t len = MIN(closure.reason.len, sizeof payload - WS_CODE_SIZE);

    len = fk_utf8_scan(fk_slice(closure.reason, 0, len)).len;
    fk_store_be(payload, WS_CODE_SIZE, (uint64_t)closure.code);
    if (len > 0)
        memcpy(payload + WS_CODE_SIZE, closure.reason.ptr, len);
    fk__ws_send_small(ctx, WS_CLOSE,
                      fk_view(payload, closure.code == FK_WS_NO_CODE ? 0 : WS_CODE_SIZE + len));
}

void fk__ws_begin_closing(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure)
{
    if (conn->phase != WS_OPEN)
        return;
    if (closure.code != FK_WS_NO_CODE && !fk__ws_is_wire_code(closure.code)) {
        fk_log(FK_LOG_ERROR, "websocket: the close code %d cannot be sent", closure.code);
        closure.code = FK_WS_INTERNAL_ERROR;
    }
    conn->phase = WS_CLOSING;
    fk_set_deadline(ctx, ws_options(ctx).close_timeout);
    send_close(ctx, closure);
}

void fk__ws_end(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure)
{
    if (!ws_is_live(conn))
        return;
    conn->phase = WS_CLOSED;
    fk_buf_clear(&conn->message);
    fk_set_deadline(ctx, FK_NEVER);
    fk_fire_event(ctx, FK_MSG(fk_ws_closure, &closure));
    fk_set_full(ctx, false);
    fk_close(ctx);
}

void fk__ws_fail(fk_ctx *ctx, struct ws_connection *conn, enum ws_fault fault)
{
    fk_ws_closure closure = fk__ws_closure_for(fault);

    fk_log(FK_LOG_DEBUG, "websocket: closing with %d: %s", closure.code, closure.reason.ptr);
    fk__ws_begin_closing(ctx, conn, closure);
    fk__ws_end(ctx, conn, (fk_ws_closure){ FK_WS_ABNORMAL, closure.reason });
}
