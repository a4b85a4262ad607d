/* Half a header or control frame moves as unconsumed input, and a text is checked again. */
#include "lib/websocket/saved.h"

#include "lib/websocket/outbound.h"

#include <fyke/migration.h>

#include <errno.h>

/* For the records of other handlers, which must not make a large state double. */
enum { HEADROOM = 4096 };

int fk__ws_save(fk_ctx *ctx, fk_buf *state)
{
    const struct ws_connection *conn = fk_state(ctx);

    fk_save_number(state, WS_STATE_VERSION);
    fk_save_number(state, conn->phase);
    fk_save_number(state, conn->pinged);
    fk_save_number(state, conn->deaf);
    fk_save_number(state, conn->frame.left);
    fk_save_number(state, conn->frame.mask);
    fk_save_number(state, conn->frame.final);
    fk_save_number(state, conn->message_kind);
    fk_save_bytes(state, fk_text(conn->protocol ? conn->protocol : ""));
    if (fk_buf_len(&conn->message) > HEADROOM)
        fk_buf_reserve(state, fk_buf_len(&conn->message) + HEADROOM);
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

int fk__ws_restore(fk_ctx *ctx, fk_bytes state)
{
    struct ws_connection *conn = fk_state(ctx);
    fk_saved saved = { .rest = state };
    if (fk_restore_number(&saved) != WS_STATE_VERSION)
        return -EPROTO;

    conn->phase = (uint8_t)fk_restore_number(&saved);
    conn->pinged = fk_restore_number(&saved);
    conn->deaf = fk_restore_number(&saved);
    conn->frame.left = fk_restore_number(&saved);
    conn->frame.mask = (uint32_t)fk_restore_number(&saved);
    conn->frame.final = fk_restore_number(&saved);
    conn->message_kind = (uint8_t)fk_restore_number(&saved);
    fk_bytes protocol = fk_restore_bytes(&saved);
    fk_buf_put(&conn->message, fk_restore_bytes(&saved));
    if (!fk_restored_all(&saved))
        return -EPROTO;

    conn->protocol = find_protocol(ctx, protocol);
    if (protocol.len > 0 && !conn->protocol) {
        fk__ws_begin_closing(ctx, conn, (fk_ws_closure){ .code = FK_WS_GOING_AWAY });
        return -EPROTONOSUPPORT;
    }
    if (conn->message.failed) {
        fk__ws_begin_closing(ctx, conn, fk__ws_closure_for(WS_NO_MEMORY));
        return -ENOMEM;
    }
    return 0;
}
