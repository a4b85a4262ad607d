/* Changes a connection's state, together with its deadline and its charge for memory. */
#include "lib/tls/transition.h"

#include "lib/loop/internal.h"
#include "lib/tls/output.h"
#include "lib/tls/record.h"

#include <fyke/log.h>

#include <errno.h>

enum { RECORD_KIB = 17 };

void fk__tls_set_charge(fk_ctx *ctx, struct tls_connection *conn, size_t kib)
{
    size_t *total = fk__loop_heap_charge(fk_loop_of(ctx));

    *total = *total - (size_t)conn->charged_kib * 1024 + kib * 1024;
    conn->charged_kib = (uint16_t)kib;
}

void fk__tls_update_charge(fk_ctx *ctx, struct tls_connection *conn)
{
    if (!conn->tls->is_server)
        return;
    if (fk__tls_record_is_mid_message(conn))
        fk__tls_set_charge(ctx, conn, TLS_HANDSHAKE_KIB);
    else
        fk__tls_set_charge(ctx, conn, fk__tls_record_has_input(conn) ? RECORD_KIB : 0);
}

void fk__tls_enter_ready(fk_ctx *ctx, struct tls_connection *conn)
{
    conn->state = TLS_READY;
    fk_set_deadline(ctx, FK_NEVER);
    fk_set_full(ctx, false);
    fk__tls_process_output(ctx);
}

void fk__tls_enter_suspended(fk_ctx *ctx, struct tls_connection *conn)
{
    conn->state = TLS_SUSPENDED;
    fk_set_deadline(ctx, conn->tls->handshake_timeout);
}

/* It closes the channel instead of aborting it, so that the alert reaches the peer. */
void fk__tls_fail(fk_ctx *ctx, int err, const char *problem)
{
    struct tls_connection *conn = fk_state(ctx);

    conn->problem = problem;
    fk_log(FK_LOG_DEBUG, "TLS failed: %s", problem);
    conn->state = tls_is_established(conn) ? TLS_FAILED : TLS_HANDSHAKE_FAILED;
    fk__tls_discard_output(conn);
    fk__tls_set_charge(ctx, conn, 0);
    if (conn->state == TLS_HANDSHAKE_FAILED) { /* free it now, since the close may take a while */
        SSL_free(conn->ssl);
        conn->ssl = NULL;
    }
    fk__tls_send_records(ctx);
    fk_close(ctx);
    fk_fire_error(ctx, err);
}

void fk__tls_fail_from_openssl(fk_ctx *ctx, const struct tls_connection *conn)
{
    int reason = ERR_GET_REASON(ERR_peek_last_error());
    bool unverified = reason == SSL_R_CERTIFICATE_VERIFY_FAILED;
    const char *problem = fk__openssl_reason();

    if (unverified)
        problem = X509_verify_cert_error_string(SSL_get_verify_result(conn->ssl));
    else if (reason == SSL_R_WRONG_VERSION_NUMBER)
        problem = "the peer does not speak TLS";
    if (conn->tls->is_server)
        fk__tls_fail(ctx, -ECONNABORTED, problem);
    else
        fk__tls_fail(ctx, unverified ? -EKEYREJECTED : -EPROTO, problem);
}
