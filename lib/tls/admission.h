/*
 * What a server's clients can make OpenSSL allocate. That memory is from malloc(), so an estimate
 * of it is charged to the loop's budget for as long as a handshake or a record is unfinished.
 */
#ifndef LIB_TLS_ADMISSION_H
#define LIB_TLS_ADMISSION_H

#include "lib/tls/connection.h"

enum {
    TLS_MAX_HELLO = 32 * 1024,
    TLS_MAX_CHAIN_SIZE = 32 * 1024, /* of a client's certificates */
    TLS_MAX_CHAIN_LENGTH = 10,
};

/* Whether the next handshake message must be a ClientHello: the first, or one that was retried. */
bool fk__tls_expects_hello(const struct tls_connection *conn);

/*
 * Returns how many bytes hold a whole ClientHello, or else one record of another kind; 0 if more
 * must come; or -EMSGSIZE.
 */
ssize_t fk__tls_measure_hello(fk_bytes in);

/* Charges for a handshake with a hello of this size. False if there is no room to start it. */
bool fk__tls_admit(fk_ctx *ctx, struct tls_connection *conn, size_t hello_size);

/* Brings the charge up to date after a read, or at the end of the handshake. */
void fk__tls_update_charge(fk_ctx *ctx, struct tls_connection *conn);

void fk__tls_drop_charge(fk_ctx *ctx, struct tls_connection *conn);

static inline bool tls_is_between_records(const SSL *ssl)
{
    return strcmp(SSL_rstate_string(ssl), "RH") == 0;
}

#endif
