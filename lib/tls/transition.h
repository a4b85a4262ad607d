/* The changes of state that the handshake and the record path share. */
#ifndef LIB_TLS_TRANSITION_H
#define LIB_TLS_TRANSITION_H

#include "lib/tls/connection.h"

/* OpenSSL's memory for a handshake: the SSL, two record buffers and a message buffer. */
enum { TLS_HANDSHAKE_KIB = 80 };

/* It sends the pending writes. */
void fk__tls_enter_ready(fk_ctx *ctx, struct tls_connection *conn);

/* The peer has the handshake timeout to finish its message. */
void fk__tls_enter_suspended(fk_ctx *ctx, struct tls_connection *conn);

/* Drops unsent writes, closes the channel and fires `err`. `problem` is a constant. */
void fk__tls_fail(fk_ctx *ctx, int err, const char *problem);

/* The same, for the error in OpenSSL's queue. */
void fk__tls_fail_from_openssl(fk_ctx *ctx, const struct tls_connection *conn);

/*
 * OpenSSL allocates with malloc(), outside the pool. So while a client's handshake or record is
 * unfinished, a server charges an estimate to the loop's memory budget. This replaces that charge.
 */
void fk__tls_set_charge(fk_ctx *ctx, struct tls_connection *conn, size_t kib);

/* Sets the charge to what an established connection holds now. */
void fk__tls_update_charge(fk_ctx *ctx, struct tls_connection *conn);

#endif
