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

/* Writes the records in `bio.out` to the channel. */
void fk__tls_send_records(fk_ctx *ctx);

/* Whether some output cannot be sent now. */
bool fk__tls_has_pending_output(const struct tls_connection *conn);

/* Drops the batch and the pending writes. */
void fk__tls_discard_output(struct tls_connection *conn);

#endif
