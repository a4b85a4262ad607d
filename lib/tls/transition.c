/* Changes a connection's state, together with what it holds and its charge for memory. */
#include "lib/tls/transition.h"

#include "lib/loop/internal.h"
#include "lib/tls/output.h"

#include <fyke/log.h>

#include <stdlib.h>

void fk__tls_set_charge(fk_ctx *ctx, struct tls_connection *conn, size_t kib)
{
    size_t *total = fk__loop_heap_charge(fk_loop_of(ctx));

    *total = *total - (size_t)conn->charged_kib * 1024 + kib * 1024;
    conn->charged_kib = (uint16_t)kib;
}

void fk__tls_suspend(fk_ctx *ctx, struct tls_connection *conn)
{
    conn->state = TLS_SUSPENDED;
    fk_task_queue_tail(fk_loop_of(ctx), &conn->task);
}

void fk__tls_resume(fk_ctx *ctx, struct tls_connection *conn)
{
    if (conn->state != TLS_SUSPENDED)
        return;
    conn->state = TLS_READY;
    fk_set_full(ctx, false);
    fk__tls_process_output(ctx);
}

void fk__tls_free_handshake(struct tls_connection *conn)
{
    if (!conn->handshake)
        return;
    SSL_free(conn->handshake->ssl);
    fk_buf_clear(&conn->handshake->bio.out);
    free(conn->handshake);
    conn->handshake = NULL;
}

void fk__tls_release(fk_ctx *ctx, struct tls_connection *conn)
{
    fk_task_cancel(&conn->task);
    fk__tls_discard_output(conn);
    fk__tls_free_handshake(conn);
    fk__tls_wipe_records(&conn->records);
    free(conn->partial);
    conn->partial = NULL;
    conn->partial_len = 0;
    fk__tls_set_charge(ctx, conn, 0);
}

/* It closes the channel instead of aborting it, so that the alert reaches the peer. */
static void fail(fk_ctx *ctx, int err, const char *problem, fk_buf *alert)
{
    struct tls_connection *conn = fk_state(ctx);

    conn->problem = problem;
    fk_log(FK_LOG_DEBUG, "TLS failed: %s", problem);
    conn->state = tls_is_established(conn) ? TLS_FAILED : TLS_HANDSHAKE_FAILED;
    fk__tls_release(ctx, conn);
    fk__tls_send_records(ctx, alert);
    fk_close(ctx);
    fk_fire_error(ctx, err);
}

void fk__tls_fail(fk_ctx *ctx, int err, const char *problem)
{
    struct tls_handshake *handshake = ((struct tls_connection *)fk_state(ctx))->handshake;
    fk_buf alert = { 0 };

    if (handshake) {
        alert = handshake->bio.out;
        handshake->bio.out = (fk_buf){ 0 };
    }
    fail(ctx, err, problem, &alert);
}

void fk__tls_fail_with_alert(fk_ctx *ctx, uint8_t alert, const char *problem)
{
    struct tls_connection *conn = fk_state(ctx);
    fk_buf record = { 0 };

    fk__tls_seal_alert(&conn->records, alert, &record);
    fail(ctx, alert == SSL_AD_INTERNAL_ERROR ? -ENOMEM : tls_protocol_error(conn), problem,
         &record);
}
