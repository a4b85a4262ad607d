/* The state of one WebSocket, for server.c and handshake.c. Between messages it owns no memory. */
#ifndef LIB_WEBSOCKET_CONNECTION_H
#define LIB_WEBSOCKET_CONNECTION_H

#include "lib/websocket/frame.h"

#define WS_STAGE_NAME "websocket"

/*
 * The states of RFC 6455. Messages are written only in OPEN.
 *
 * CONNECTING -> OPEN         the HTTP codec has sent 101
 * OPEN -> CLOSING            the server sends its close frame
 * OPEN or CLOSING -> CLOSED  the client's close frame, an error, or a lost connection
 *
 * The values are part of the saved state.
 */
enum ws_state { WS_CONNECTING, WS_OPEN, WS_CLOSING, WS_CLOSED };

/*
 * NORMAL -> PINGED   no input for ping_interval
 * PINGED -> NORMAL   input, or output that the client has taken
 * any -> DISCARDING  the application has closed: messages are parsed, but not fired
 */
enum ws_read_state { WS_READ_NORMAL, WS_READ_PINGED, WS_READ_DISCARDING };

struct ws_connection {
    struct ws_frame frame; /* the data frame whose payload is arriving, while any is left */
    fk_buf message;        /* what has arrived of the message, unmasked */
    size_t validated;      /* how much of a text is known to be whole characters */
    const char *protocol;
    uint16_t close_code;    /* what fk_close() sends during the current event, or 0 for 1000 */
    uint8_t message_opcode; /* WS_TEXT or WS_BINARY, or 0 between messages */
    enum ws_state state : 8;
    enum ws_read_state read_state : 8;
};

/* The stage's options, with the defaults filled in. */
static inline fk_ws_options ws_options(const fk_ctx *ctx)
{
    const fk_ws_options *given = fk_config(ctx);
    fk_ws_options options = given ? *given : (fk_ws_options){ 0 };

    if (!options.max_message)
        options.max_message = 16 << 20;
    if (!options.ping_interval)
        options.ping_interval = FK_SECONDS(30);
    if (!options.pong_timeout)
        options.pong_timeout = FK_SECONDS(30);
    if (!options.close_timeout)
        options.close_timeout = FK_SECONDS(5);
    return options;
}

#endif
