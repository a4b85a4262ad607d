/*
 * Moves a TLS connection: its keys, its session, a record that has partly come, and the writes that
 * are not encrypted yet. Records that are sealed already move with the socket's output.
 *
 * Two channels that sealed from one state would repeat a nonce, which gives away the plain text and
 * lets records be forged. So a save suspends the connection until the loop's turn ends. By then the
 * channel has either left, or the saved state has been dropped.
 */
#include "lib/tls/migration.h"

#include "lib/tls/input.h"
#include "lib/tls/output.h"
#include "lib/tls/transition.h"

#include <errno.h>

/* OpenSSL's handshake cannot be saved, but a server starts none until the hello is whole. */
static bool awaits_hello(const struct tls_connection *conn)
{
    return conn->state <= TLS_HANDSHAKE && conn->tls->is_server && !conn->handshake &&
           conn->memory_retries == 0;
}

int fk__tls_save(fk_ctx *ctx, fk_buf *state)
{
    struct tls_connection *conn = fk_state(ctx);
    if (tls_has_failed(conn))
        return -EPIPE;
    if (!tls_is_established(conn) && !awaits_hello(conn))
        return -EAGAIN;

    fk_save_number(state, TLS_STATE_VERSION);
    fk_save_number(state, conn->tls->is_server);
    fk_save_number(state, tls_is_established(conn));
    int err = fk__tls_save_output(conn, state);
    if (err || !tls_is_established(conn))
        return err;

    fk__tls_suspend(ctx, conn);
    fk__tls_save_records(&conn->records, state);
    fk_save_number(state, conn->close_notify_received);
    fk_save_bytes(state, fk_view(conn->partial, conn->partial_len));
    fk__tls_session_save(conn->session, conn->tls, state);
    return 0;
}

static int restore_established(fk_ctx *ctx, struct tls_connection *conn, fk_saved *saved)
{
    if (!fk__tls_restore_records(&conn->records, saved))
        return -EPROTO;
    conn->close_notify_received = fk_restore_number(saved);

    fk_bytes partial = fk_restore_bytes(saved);
    if (!fk__tls_is_partial(conn, partial))
        return -EPROTO;
    if (partial.len && !fk__tls_hold_partial(ctx, conn, partial))
        return -ENOMEM;

    int err = fk__tls_session_restore(&conn->session, fk_loop_of(ctx), conn->tls, saved);
    if (err == -EKEYREJECTED)
        fk__tls_send_alert(ctx, conn, SSL_AD_BAD_CERTIFICATE);
    if (!err)
        fk__tls_suspend(ctx, conn); /* later handlers must be restored before any is called */
    return err;
}

static int restore(fk_ctx *ctx, struct tls_connection *conn, fk_saved *saved)
{
    if (fk_restore_number(saved) != TLS_STATE_VERSION ||
        fk_restore_number(saved) != conn->tls->is_server)
        return -EPROTO;

    /* What was written before the channel was active came from on_added, and the peer has it. */
    if (conn->state == TLS_INACTIVE)
        fk__tls_discard_output(conn);
    conn->state = TLS_HANDSHAKE;
    fk__tls_free_handshake(conn);

    bool is_established = fk_restore_number(saved);
    int err = fk__tls_restore_output(ctx, conn, saved);
    if (!err && is_established)
        err = restore_established(ctx, conn, saved);
    if (!err && (!fk_restored_all(saved) || (!is_established && !conn->tls->is_server)))
        return -EPROTO;
    return err;
}

int fk__tls_restore(fk_ctx *ctx, fk_bytes state)
{
    struct tls_connection *conn = fk_state(ctx);
    int err = restore(ctx, conn, &(fk_saved){ .rest = state });

    if (err) {
        conn->state = TLS_HANDSHAKE_FAILED;
        fk__tls_release(ctx, conn);
    }
    return err;
}
