/* From the peer's bytes to the handshake, to reads, and to the ways in which input ends. */
#include "lib/tls/inbound.h"

#include "lib/tls/admission.h"
#include "lib/tls/client.h"
#include "lib/tls/outbound.h"

#include <fyke/log.h>

#include <errno.h>
#include <openssl/err.h>

#define WAIT_FOR_ROOM FK_MS(50)

enum {
    METHOD_PREFIX_SIZE = 4,
    MAX_WAITS = 100,
    MAX_WAITING_INPUT = 8 * 1024, /* a paused channel's input cannot be taken back */
};

const fk_type fk_tls_session_type = { .name = "TLS session", .size = sizeof(fk_tls_session) };

fk_tls_session fk__tls_describe(const SSL *ssl)
{
    const unsigned char *protocol;
    unsigned protocol_len;

    SSL_get0_alpn_selected(ssl, &protocol, &protocol_len);
    return (fk_tls_session){
        .version = SSL_get_version(ssl),
        .cipher = SSL_get_cipher_name(ssl),
        .protocol = protocol ? fk_view(protocol, protocol_len) : FK_LIT(""),
        .server_name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name),
        .certificate = SSL_get0_peer_certificate(ssl),
        .resumed = SSL_session_reused(ssl),
    };
}

int fk__tls_open(fk_ctx *ctx, struct tls_connection *conn, const fk_tls_peer *peer)
{
    SSL *ssl = SSL_new(conn->tls->openssl);
    BIO *bio = ssl ? fk__wire_bio_new(conn->tls->wire, &conn->wire) : NULL;
    if (bio)
        SSL_set_bio(ssl, bio, bio);
    int err = bio && SSL_set_app_data(ssl, fk_loop_of(ctx)) ? 0 : -ENOMEM;
    if (!err && peer)
        err = fk__tls_expect(ssl, peer);
    if (err) {
        SSL_free(ssl);
        ERR_clear_error();
        return err;
    }

    (peer ? SSL_set_connect_state : SSL_set_accept_state)(ssl);
    conn->ssl = ssl;
    return 0;
}

/* A close, and not an abort, so that the alert or the refusal arrives. */
static void fail(fk_ctx *ctx, int err, const char *problem)
{
    struct tls_connection *conn = fk_state(ctx);

    conn->problem = problem;
    fk_log(FK_LOG_DEBUG, "TLS failed: %s", problem);
    fk_buf_clear(&conn->batch);
    fk__backlog_clear(&conn->backlog);
    conn->failed = true;
    conn->ready = false;
    fk__tls_drop_charge(ctx, conn);
    if (!conn->established) { /* the channel may linger */
        SSL_free(conn->ssl);
        conn->ssl = NULL;
    }
    fk__tls_transmit(ctx);
    fk_close(ctx);
    fk_fire_error(ctx, err);
}

static void fail_as_openssl_says(fk_ctx *ctx, const struct tls_connection *conn)
{
    int reason = ERR_GET_REASON(ERR_peek_last_error());
    bool unverified = reason == SSL_R_CERTIFICATE_VERIFY_FAILED;
    const char *problem = fk__openssl_reason();

    if (unverified)
        problem = X509_verify_cert_error_string(SSL_get_verify_result(conn->ssl));
    else if (reason == SSL_R_WRONG_VERSION_NUMBER)
        problem = "the peer does not speak TLS";
    if (conn->tls->is_server)
        fail(ctx, -ECONNABORTED, problem);
    else
        fail(ctx, unverified ? -EKEYREJECTED : -EPROTO, problem);
}

/* SSL_get_error() would take an error that other code has left behind for this connection's. */
static void forget_old_errors(void)
{
    if (ERR_peek_error())
        ERR_clear_error();
}

/* Acts on the result of a handshake step or a read. */
static void conclude(fk_ctx *ctx, struct tls_connection *conn, int result)
{
    int outcome = result > 0 ? SSL_ERROR_NONE : SSL_get_error(conn->ssl, result);

    if (outcome == SSL_ERROR_ZERO_RETURN && conn->established) {
        conn->input_ended = true;
        fk_fire_read_complete(ctx);
        fk_fire_input_end(ctx);
    } else if (outcome == SSL_ERROR_ZERO_RETURN) {
        fail(ctx, -ECONNRESET, "the peer left during the handshake");
    } else if (outcome == SSL_ERROR_NONE || outcome == SSL_ERROR_WANT_READ) {
        fk__tls_transmit(ctx);
    } else {
        fail_as_openssl_says(ctx, conn);
    }
}

static void set_ready(fk_ctx *ctx, struct tls_connection *conn, bool ready)
{
    conn->ready = ready;
    fk_set_deadline(ctx, ready ? FK_NEVER : conn->tls->handshake_timeout);
    if (ready) {
        fk_set_full(ctx, false);
        fk__tls_proceed(ctx);
    }
}

void fk__tls_shake_hands(fk_ctx *ctx, struct tls_connection *conn)
{
    forget_old_errors();
    int result = SSL_do_handshake(conn->ssl);
    conclude(ctx, conn, result);
    if (result <= 0)
        return;

    fk_tls_session session = fk__tls_describe(conn->ssl);
    conn->established = true;
    fk__tls_update_charge(ctx, conn);
    fk_fire_event(ctx, FK_MSG(fk_tls_session, &session)); /* an abort here sends no write */
    set_ready(ctx, conn, true);
}

/* With the pool spent, reading goes on from the stack, as the socket's does. */
static void read_record(fk_ctx *ctx, struct tls_connection *conn)
{
    char spare[TLS_RECORD_SIZE];
    fk_buf plain = { 0 };
    char *room = fk_buf_reserve(&plain, TLS_RECORD_SIZE);

    forget_old_errors();
    int result = SSL_read(conn->ssl, room ? room : spare, TLS_RECORD_SIZE);
    conclude(ctx, conn, result);
    if (result <= 0 || conn->charged_kib)
        fk__tls_update_charge(ctx, conn);
    if (!conn->failed && conn->ready == SSL_in_init(conn->ssl))
        set_ready(ctx, conn, !conn->ready);
    if (result > 0 && !conn->closing) {
        fk_bytes bytes = { room ? room : spare, (size_t)result, plain.block };
        fk_fire_read(ctx, FK_MSG(fk_bytes, &bytes));
    }
    fk_buf_clear(&plain);
}

static bool is_plain_http(fk_bytes in)
{
    static const char methods[] = "GET HEADPOSTPUT DELECONNOPTITRACPATC";

    for (const char *method = methods; *method; method += METHOD_PREFIX_SIZE)
        if (memcmp(in.ptr, method, METHOD_PREFIX_SIZE) == 0)
            return true;
    return false;
}

static void refuse_plain_http(fk_ctx *ctx)
{
    fk_write_bytes(ctx, FK_LIT("HTTP/1.1 400 Bad Request\r\n"
                               "Content-Type: text/plain\r\n"
                               "Content-Length: 36\r\n"
                               "Connection: close\r\n\r\n"
                               "This port speaks TLS: use https://.\n"));
    fail(ctx, -ECONNABORTED, "the client sent plain HTTP");
}

static void refuse_large_hello(fk_ctx *ctx)
{
    static const char alert[] = {
        SSL3_RT_ALERT, 3, 3, 0, 2, SSL3_AL_FATAL, SSL_AD_ILLEGAL_PARAMETER
    };

    fk_write_bytes(ctx, fk_view(alert, sizeof alert));
    fail(ctx, -ECONNABORTED, "the client's hello is over 32 KiB, or in over 128 records");
}

static void wait_for_room(fk_ctx *ctx, struct tls_connection *conn, fk_bytes in)
{
    if (in.len > MAX_WAITING_INPUT || conn->waits++ == MAX_WAITS) {
        fail(ctx, -ENOMEM, "there is no memory for another handshake");
        return;
    }
    fk_pause(ctx);
    fk_set_deadline(ctx, WAIT_FOR_ROOM);
}

static void start_handshake(fk_ctx *ctx, struct tls_connection *conn)
{
    if (conn->waits > 0)
        fk_set_deadline(ctx, conn->tls->handshake_timeout);
    conn->waits = 0;
    if (fk__tls_open(ctx, conn, NULL) < 0)
        fail(ctx, -ENOMEM, "there is no memory for another handshake");
}

/*
 * OpenSSL gets a hello only when all of it has come, so until then a client costs what it has sent.
 * Returns the part of the input that OpenSSL may read.
 */
static fk_bytes await_hello(fk_ctx *ctx, struct tls_connection *conn, fk_bytes in)
{
    ssize_t size = fk__tls_measure_hello(in);

    if (!conn->ssl && in.len >= METHOD_PREFIX_SIZE && is_plain_http(in))
        refuse_plain_http(ctx);
    else if (size < 0)
        refuse_large_hello(ctx);
    else if (size > 0 && !fk__tls_admit(ctx, conn, (size_t)size))
        wait_for_room(ctx, conn, in);
    else if (size > 0 && !conn->ssl)
        start_handshake(ctx, conn);
    return fk_slice(in, 0, conn->ssl ? (size_t)size : 0);
}

/* OpenSSL does not read ahead, so it never holds a whole record while the channel is paused. */
ssize_t fk__tls_decode(fk_ctx *ctx, fk_bytes in)
{
    struct tls_connection *conn = fk_state(ctx);
    bool is_hello = !conn->established && fk__tls_expects_hello(conn);
    fk_bytes part = is_hello ? await_hello(ctx, conn, in) : in;

    if (conn->failed || conn->input_ended || (conn->closing && conn->ready))
        return (ssize_t)in.len;
    if (part.len == 0)
        return 0;

    conn->wire.in = part;
    (conn->established ? read_record : fk__tls_shake_hands)(ctx, conn);
    size_t used = part.len - conn->wire.in.len;
    conn->wire.in = (fk_bytes){ 0 };
    return (ssize_t)used;
}

/* Only the input is in doubt, so what has been written is still sent. */
void fk__tls_end_input(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);

    if (!conn->established) {
        fail(ctx, -ECONNRESET, "the peer left during the handshake");
    } else if (!conn->input_ended && !conn->closing) {
        conn->problem = "the connection ended without close_notify";
        fk_fire_error(ctx, -ECONNRESET);
        fk_close(fk_pipeline_end(ctx));
    }
}
