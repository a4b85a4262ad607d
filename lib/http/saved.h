/* The codec's state as bytes, for a move to another worker. */
#ifndef LIB_HTTP_SAVED_H
#define LIB_HTTP_SAVED_H

#include "lib/http/connection.h"

/* It changes with the fields, and with the enums of phases and steps. */
enum { HTTP_STATE_VERSION = 1 };

/* Returns 0, or -EAGAIN while a response waits for its turn or a stream is throttled. */
int fk__http_save(const fk_ctx *ctx, const struct http_connection *conn, fk_buf *state);

/* Returns 0, -EPROTO, or -ENOMEM with all restored but the request whose body was being read. */
int fk__http_restore(const fk_ctx *ctx, struct http_connection *conn, fk_bytes state);

#endif
