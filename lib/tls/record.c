/*
 * The record layer, on OpenSSL's own. Read-ahead is off, so OpenSSL takes one record at a time and
 * never holds a whole one while the channel is paused.
 */
#include "lib/tls/record.h"

int fk__tls_record_read(struct tls_connection *conn, char plain[TLS_RECORD_SIZE])
{
    tls_clear_stale_errors();
    int len = SSL_read(conn->ssl, plain, TLS_RECORD_SIZE);
    if (len > 0)
        return len;

    int error = SSL_get_error(conn->ssl, len);
    if (error == SSL_ERROR_WANT_READ)
        return TLS_NEED_INPUT;
    return error == SSL_ERROR_ZERO_RETURN ? TLS_CLOSE_NOTIFY : TLS_PROTOCOL_ERROR;
}

bool fk__tls_record_write(struct tls_connection *conn, fk_bytes plain)
{
    if (SSL_write(conn->ssl, plain.ptr, (int)plain.len) > 0)
        return true;
    ERR_clear_error();
    return false;
}

void fk__tls_record_close(struct tls_connection *conn)
{
    if (conn->ssl && !tls_has_failed(conn) && !SSL_in_init(conn->ssl) &&
        !(SSL_get_shutdown(conn->ssl) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(conn->ssl);
}

bool fk__tls_record_is_mid_message(const struct tls_connection *conn)
{
    return SSL_in_init(conn->ssl);
}

/* OpenSSL tells its read state only as text: "RH" is "read header". */
static bool is_between_records(const SSL *ssl)
{
    const char *state = SSL_rstate_string(ssl);

    return state[0] == 'R' && state[1] == 'H';
}

bool fk__tls_record_has_input(const struct tls_connection *conn)
{
    return !is_between_records(conn->ssl) || SSL_has_pending(conn->ssl);
}

/* OpenSSL frees its buffers itself after data, but not after a ticket or a KeyUpdate. */
void fk__tls_record_trim(struct tls_connection *conn)
{
    if (is_between_records(conn->ssl))
        SSL_free_buffers(conn->ssl);
}
