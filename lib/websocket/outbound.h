/* Writing frames, and the ways in which a WebSocket ends. */
#ifndef LIB_WEBSOCKET_OUTBOUND_H
#define LIB_WEBSOCKET_OUTBOUND_H

#include "lib/websocket/connection.h"

/* Writes a frame for which no memory is needed, as for any control frame. */
void fk__ws_send_small(fk_ctx *ctx, enum ws_opcode opcode, fk_bytes payload);

/* These three take what the application wrote, and drop it unless the WebSocket is open. */
void fk__ws_send_message(fk_ctx *ctx, struct ws_connection *conn, const fk_ws_message *message);
void fk__ws_send_encoded(fk_ctx *ctx, struct ws_connection *conn, fk_bytes frame);
void fk__ws_refuse_output(fk_ctx *ctx, struct ws_connection *conn, const char *flaw);

/* Sends the server's close frame, unless it has been sent, and waits for the client's. */
void fk__ws_begin_closing(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure);

/* Tells the application and closes the channel, unless that is done. */
void fk__ws_end(fk_ctx *ctx, struct ws_connection *conn, fk_ws_closure closure);

/* Tells the client of a fault, and ends without waiting for its answer (RFC 6455, 7.1.7). */
void fk__ws_fail(fk_ctx *ctx, struct ws_connection *conn, enum ws_fault fault);

#endif
