/* From frames to messages. */
#ifndef LIB_WEBSOCKET_INBOUND_H
#define LIB_WEBSOCKET_INBOUND_H

#include "lib/websocket/connection.h"

/* Reads at most one frame, or what has come of it. Returns how much of `in` that took. */
size_t fk__ws_read(fk_ctx *ctx, struct ws_connection *conn, fk_bytes in);

#endif
