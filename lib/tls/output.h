/* From writes to records. */
#ifndef LIB_TLS_OUTPUT_H
#define LIB_TLS_OUTPUT_H

#include "lib/tls/connection.h"

/* The handler's on_write. */
void fk__tls_write(fk_ctx *ctx, fk_msg msg);

/* Call it after any change. It sends pending writes, finishes a close and reports writability. */
void fk__tls_process_output(fk_ctx *ctx);

/* Encrypts the batch, if the connection is ready, and writes the records to the channel. */
void fk__tls_flush_batch(fk_ctx *ctx);

/* Writes the records to the channel, and empties the buffer. If it has failed, so does the channel.
 */
void fk__tls_send_records(fk_ctx *ctx, fk_buf *records);

/* Seals and writes an alert, ahead of the writes that wait. */
void fk__tls_send_alert(fk_ctx *ctx, struct tls_connection *conn, uint8_t alert);

/* Whether some output cannot be sent now. */
bool fk__tls_has_pending_output(const struct tls_connection *conn);

/* The handler's held_output. */
size_t fk__tls_held_output(fk_ctx *ctx);

/* Drops the batch and the pending writes. */
void fk__tls_discard_output(struct tls_connection *conn);

/* The writes that are not encrypted yet. Restored ones go before any that wait. 0 or -errno. */
int fk__tls_save_output(const struct tls_connection *conn, fk_buf *state);
int fk__tls_restore_output(fk_ctx *ctx, struct tls_connection *conn, fk_saved *saved);

#endif
