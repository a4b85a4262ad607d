/* From writes to records. */
#ifndef LIB_TLS_OUTBOUND_H
#define LIB_TLS_OUTBOUND_H

#include "lib/tls/connection.h"

/* The handler's on_write. */
void fk__tls_write(fk_ctx *ctx, fk_msg msg);

/* Follows every change: works the backlog off, closes if that is due, and reports writability. */
void fk__tls_proceed(fk_ctx *ctx);

/* Encrypts the batch and passes it on. */
void fk__tls_end_batch(fk_ctx *ctx);

/* Passes on what OpenSSL has written. */
void fk__tls_transmit(fk_ctx *ctx);

/* Whether some output could not be passed on now. */
bool fk__tls_is_holding_output(const struct tls_connection *conn);

#endif
