/* The access log. Its notes are an attribute, so a connection that is not `logged` has none. */
#ifndef LIB_HTTP_ACCESS_H
#define LIB_HTTP_ACCESS_H

#include "lib/http/connection.h"

#include <fyke/migration.h>

/* Sets `logged` on a new connection, if the access log is on. Returns 0 or -ENOMEM. */
int fk__http_access_open(fk_ctx *ctx, struct http_connection *conn);

/* These three are for a logged connection. A status of 0 keeps the earlier one. */
void fk__http_access_begin(fk_ctx *ctx, uint32_t id, const fk_http_request *request);
void fk__http_access_answer(fk_ctx *ctx, uint32_t id, int status, size_t bytes, bool is_complete);
void fk__http_access_close(fk_ctx *ctx);

/* These are for any, since a reload may turn the log on or off. */
void fk__http_access_save(const fk_ctx *ctx, fk_buf *state);
void fk__http_access_restore(const fk_ctx *ctx, fk_saved *saved);

#endif
