/* The stage's state on its way to another worker. */
#ifndef LIB_WEBSOCKET_SAVED_H
#define LIB_WEBSOCKET_SAVED_H

#include "lib/websocket/connection.h"

/* It changes with the fields, and with the enum of phases. */
enum { WS_STATE_VERSION = 1 };

int fk__ws_save(fk_ctx *ctx, fk_buf *state);
int fk__ws_restore(fk_ctx *ctx, fk_bytes state);

#endif
