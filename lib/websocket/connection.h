/* The stage's state on one connection. Between messages it owns no other memory. */
#ifndef LIB_WEBSOCKET_CONNECTION_H
#define LIB_WEBSOCKET_CONNECTION_H

#include "lib/websocket/frame.h"

#define WS_STAGE_NAME "websocket"

enum ws_phase {
    WS_HTTP,
    WS_OPEN,
    WS_CLOSING, /* the server's close frame is sent, and the client's is awaited */
    WS_CLOSED,
};

struct ws_connection {
    struct ws_frame frame; /* the data frame whose payload is arriving, while any is left */
    fk_buf message;        /* what has come of it, unmasked */
    size_t checked;        /* how much of a text is known to be whole characters */
    const char *protocol;
    uint16_t close_code;  /* what fk_close() means during this call, or 0 for 1000 */
    uint8_t phase;        /* enum ws_phase */
    uint8_t message_kind; /* WS_TEXT or WS_BINARY, or 0 between messages */
    bool pinged;          /* and nothing has come since */
    bool deaf;            /* the application has closed, and reads no more */
};

static inline bool ws_is_live(const struct ws_connection *conn)
{
    return conn->phase == WS_OPEN || conn->phase == WS_CLOSING;
}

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
