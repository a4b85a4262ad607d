/*
 * A data frame's payload is consumed as it arrives, so it is copied once, and bad text is found
 * early. Only headers and control frames wait until they are whole.
 */
#include "lib/websocket/inbound.h"

#include "lib/websocket/outbound.h"

#include <fyke/integer.h>
#include <fyke/socket.h>
#include <fyke/utf8.h>

#include <sys/param.h>

/* A last frame gets room for its rest once that is less than this many times what has come. */
enum { TRUST_FACTOR = 8 };

static enum ws_fault read_close(fk_ctx *ctx, struct ws_connection *conn, fk_bytes payload)
{
    uint64_t code = FK_WS_NO_CODE;

    if (payload.len > 0 &&
        !(fk_take_be(&payload, WS_CODE_SIZE, &code) && fk__ws_is_wire_code((int)code)))
        return WS_BAD_CODE;
    if (!fk_utf8_is_valid(payload))
        return WS_BAD_REASON;

    fk_ws_closure closure = { (int)code, payload };
    fk__ws_begin_closing(ctx, conn, closure);
    fk__ws_end(ctx, conn, closure);
    return WS_VALID;
}

/* The pause is for a socket that does not pause by itself. Writability ends it. */
static void answer_ping(fk_ctx *ctx, fk_bytes payload)
{
    fk_set_full(ctx, false); /* as it may be after the close frame */
    fk__ws_send_small(ctx, WS_PONG, payload);
    if (!fk_is_writable(ctx))
        fk_pause(ctx);
}

static enum ws_fault read_control(fk_ctx *ctx, struct ws_connection *conn, struct ws_frame *frame,
                                  fk_bytes *in)
{
    if (in->len < frame->left)
        return WS_INCOMPLETE;

    char room[WS_MAX_CONTROL];
    fk_bytes payload = fk_view(room, (size_t)frame->left);
    fk__ws_unmask(frame, room, fk_slice(*in, 0, payload.len));
    *in = fk_skip(*in, payload.len);

    if (frame->opcode == WS_PING)
        answer_ping(ctx, payload);
    return frame->opcode == WS_CLOSE ? read_close(ctx, conn, payload) : WS_VALID;
}

static bool message_is_whole(const struct ws_connection *conn)
{
    return conn->frame.final && conn->frame.left == 0;
}

/* Memory follows what comes, not what is promised, and a message that waits leaves some spare. */
static bool gather(const fk_ctx *ctx, struct ws_connection *conn, fk_bytes masked)
{
    fk_buf *message = &conn->message;
    const fk_block *before = message->block;
    bool trusted =
        conn->frame.final && conn->frame.left / TRUST_FACTOR < fk_buf_len(message) + masked.len;
    size_t wanted = trusted ? (size_t)conn->frame.left : masked.len;
    bool comes_whole = !before && conn->frame.final && masked.len == conn->frame.left;

    if (!comes_whole && wanted > (size_t)(message->limit - message->end)) {
        fk_make_room(ctx, fk_buf_len(message) + MAX(fk_buf_len(message), wanted));
        if (!ws_is_live(conn)) /* by a handler that ran meanwhile */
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

static bool check_text(struct ws_connection *conn)
{
    fk_utf8_prefix prefix = fk_utf8_scan(fk_skip(fk_buf_bytes(&conn->message), conn->checked));

    conn->checked += prefix.len;
    return prefix.status == FK_UTF8_VALID ||
           (prefix.status == FK_UTF8_INCOMPLETE && !message_is_whole(conn));
}

static void deliver(fk_ctx *ctx, struct ws_connection *conn)
{
    fk_buf data = conn->message;
    fk_ws_message message = {
        .data = fk_buf_len(&data) ? fk_buf_bytes(&data) : FK_LIT(""),
        .binary = conn->message_kind == WS_BINARY,
    };

    conn->message = (fk_buf){ 0 };
    conn->message_kind = 0;
    conn->checked = 0;
    if (!conn->deaf)
        fk_fire_read(ctx, FK_MSG(fk_ws_message, &message));
    fk_buf_clear(&data);
}

static enum ws_fault read_payload(fk_ctx *ctx, struct ws_connection *conn, fk_bytes *in)
{
    fk_bytes masked = fk_slice(*in, 0, (size_t)MIN(in->len, conn->frame.left));

    *in = fk_skip(*in, masked.len);
    if (masked.len > 0 && !gather(ctx, conn, masked))
        return WS_NO_MEMORY;
    if (conn->message_kind == WS_TEXT && !check_text(conn))
        return WS_BAD_TEXT;
    if (message_is_whole(conn))
        deliver(ctx, conn);
    return WS_VALID;
}

static enum ws_fault read_frame(fk_ctx *ctx, struct ws_connection *conn, fk_bytes *in)
{
    struct ws_frame frame;
    size_t limit = ws_options(ctx).max_message;
    size_t room = limit - MIN(limit, fk_buf_len(&conn->message)); /* a reload may have lowered it */

    enum ws_fault fault = fk__ws_take_header(&frame, in, conn->message_kind != 0, room);
    if (fault)
        return fault;
    if (ws_is_control(frame.opcode))
        return read_control(ctx, conn, &frame, in);

    conn->frame = frame;
    if (frame.opcode != WS_CONTINUATION)
        conn->message_kind = frame.opcode;
    return read_payload(ctx, conn, in);
}

size_t fk__ws_read(fk_ctx *ctx, struct ws_connection *conn, fk_bytes in)
{
    fk_bytes rest = in;
    enum ws_fault fault =
        conn->frame.left ? read_payload(ctx, conn, &rest) : read_frame(ctx, conn, &rest);

    if (fault == WS_INCOMPLETE)
        return 0;
    if (fault)
        fk__ws_fail(ctx, conn, fault);
    return conn->phase == WS_CLOSED ? in.len : in.len - rest.len;
}
