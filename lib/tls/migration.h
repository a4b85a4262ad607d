/* The handler's on_save and on_restore. */
#ifndef LIB_TLS_MIGRATION_H
#define LIB_TLS_MIGRATION_H

#include <fyke/handler.h>

/*
 * A program that sends no list of versions is taken to read version 1 of everything, and reads no
 * TLS state. So the first is 2, and version 1 is never written.
 */
enum { TLS_STATE_VERSION = 2 };

int fk__tls_save(fk_ctx *ctx, fk_buf *state);
int fk__tls_restore(fk_ctx *ctx, fk_bytes state);

#endif
