/* From records to reads. */
#ifndef LIB_TLS_INPUT_H
#define LIB_TLS_INPUT_H

#include "lib/tls/connection.h"

/* The handler's on_decode after the handshake. It takes at most one record. */
ssize_t fk__tls_read(fk_ctx *ctx, struct tls_connection *conn, fk_bytes in);

/* Stores the beginning of a record, until the rest comes. Returns false if memory is short. */
bool fk__tls_hold_partial(fk_ctx *ctx, struct tls_connection *conn, fk_bytes start);

/* Whether these bytes are less than a whole record. */
bool fk__tls_is_partial(const struct tls_connection *conn, fk_bytes in);

#endif
