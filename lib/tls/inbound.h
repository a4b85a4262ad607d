/* From records to reads. */
#ifndef LIB_TLS_INBOUND_H
#define LIB_TLS_INBOUND_H

#include "lib/tls/connection.h"

/* The handler's on_decode and on_input_end. */
ssize_t fk__tls_decode(fk_ctx *ctx, fk_bytes in);
void fk__tls_end_input(fk_ctx *ctx);

/* Sets `ssl` up, with `peer` NULL for a server. Returns 0 or -errno. */
int fk__tls_open(fk_ctx *ctx, struct tls_connection *conn, const fk_tls_peer *peer);

/* Takes the handshake as far as the input so far allows. */
void fk__tls_shake_hands(fk_ctx *ctx, struct tls_connection *conn);

/* What a finished handshake has agreed. */
fk_tls_session fk__tls_describe(const SSL *ssl);

#endif
