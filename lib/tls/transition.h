/* The changes of state that the handshake and the record path share. */
#ifndef LIB_TLS_TRANSITION_H
#define LIB_TLS_TRANSITION_H

#include "lib/tls/connection.h"

/* Stops an established connection from sealing writes, until the end of the loop's turn. */
void fk__tls_suspend(fk_ctx *ctx, struct tls_connection *conn);

/* If it is suspended, it sends the pending writes. */
void fk__tls_resume(fk_ctx *ctx, struct tls_connection *conn);

/* Drops unsent writes, closes the channel and fires `err`. `problem` is a constant. */
void fk__tls_fail(fk_ctx *ctx, int err, const char *problem);

/* The same after the handshake, with a fatal alert. */
void fk__tls_fail_with_alert(fk_ctx *ctx, uint8_t alert, const char *problem);

/* Frees and wipes everything but the session. */
void fk__tls_release(fk_ctx *ctx, struct tls_connection *conn);

/* Does nothing if there is none. */
void fk__tls_free_handshake(struct tls_connection *conn);

/*
 * A handshake, and a record that has partly come, are on the heap, outside the pool. So a server
 * charges them to the loop's memory budget. This replaces the connection's charge.
 */
void fk__tls_set_charge(fk_ctx *ctx, struct tls_connection *conn, size_t kib);

#endif
