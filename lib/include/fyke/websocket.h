/*
 * WebSocket (RFC 6455), as a stage after the HTTP codec. Requests pass through it until the
 * application accepts one. From then on, later handlers read and write fk_ws_message. A client has
 * the same stage and messages: see fyke/websocket_client.h.
 *
 * The stage joins fragments, answers pings, sends its own, and closes on a violation with the code
 * that the RFC gives it. fk_close() begins the closing handshake with 1000, a drain with 1001, and
 * an unhandled error with 1011. An unfinished message of 16 KiB or more must grow by as much within
 * each ping_interval plus pong_timeout, or it closes with 1008.
 */
#ifndef FYKE_WEBSOCKET_H
#define FYKE_WEBSOCKET_H

#include <fyke/http.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * permessage-deflate (RFC 7692), for `compression` below. Each message is compressed on its own, so
 * an idle connection holds no memory for it. Only a program that names it needs zlib.
 */
typedef struct fk_ws_compression fk_ws_compression;
extern const fk_ws_compression fk_ws_deflate;

/* Zero is the default in each field. FK_NEVER turns a time off. Lists end with NULL. */
typedef struct {
    const char *const *origins;   /* allowed besides the server's own: "https://a.example", "*" */
    const char *const *protocols; /* subprotocols, best first */
    size_t max_message;           /* longer, as sent or expanded, closes with 1009; 16 MiB */
    fk_time ping_interval;        /* the silence after which the peer is pinged; 30 s */
    fk_time pong_timeout;         /* further silence that closes with 1011; 30 s */
    fk_time close_timeout;        /* for the peer to answer a close; 5 s */

    const fk_ws_compression *compression; /* &fk_ws_deflate, to use it if the peer agrees */
    size_t max_compressed; /* a longer message is sent as it is, to spare the loop; 1 MiB */

    uint64_t reserved_[4];
} fk_ws_options;

/* The stage, named "websocket". `options` may be NULL. */
fk_stage fk_ws_server(const fk_ws_options *options);

/* Whether the request asks for WebSocket, validly or not. */
bool fk_ws_is_requested(const fk_http_request *request);

/*
 * Answers a request, when it is read or later, from a handler after the stage. Returns true if the
 * channel is now a WebSocket; no message is read during the call. Otherwise the request has had an
 * error response that names the cause, such as 403 for a foreign origin or 426 for plain HTTP.
 */
bool fk_ws_accept(fk_ctx *ctx, const fk_http_request *request);

/* The agreed entry of `protocols`, or NULL. `ctx` is any context of the channel. */
const char *fk_ws_protocol(const fk_ctx *ctx);

/* A whole message. Text is UTF-8: writing any other is logged, and closes with 1011. */
typedef struct {
    fk_bytes data;
    bool binary;
} fk_ws_message;

/* Codes from 3000 to 4999 are for applications. */
enum {
    FK_WS_NORMAL = 1000,
    FK_WS_GOING_AWAY = 1001,
    FK_WS_PROTOCOL_ERROR = 1002,
    FK_WS_UNSUPPORTED_DATA = 1003,
    FK_WS_NO_CODE = 1005,  /* the close frame has none */
    FK_WS_ABNORMAL = 1006, /* no close frame came; it cannot be sent */
    FK_WS_INVALID_DATA = 1007,
    FK_WS_POLICY_VIOLATION = 1008,
    FK_WS_TOO_BIG = 1009,
    FK_WS_INTERNAL_ERROR = 1011,
    FK_WS_TRY_AGAIN_LATER = 1013,
};

/*
 * Written, it begins the closing handshake, after which messages are dropped in both directions.
 * The reason is cut to the whole characters in its first 123 bytes. A code that cannot be sent is
 * logged, and becomes 1011.
 *
 * As an event, fired once for each WebSocket, it is what the peer's close frame said; or 1006,
 * with the cause as its reason.
 */
typedef struct {
    int code;
    fk_bytes reason;
} fk_ws_closure;

extern const fk_type fk_ws_message_type;
extern const fk_type fk_ws_closure_type;

/* fk_write() for a text message. */
static inline void fk_ws_send_text(fk_ctx *ctx, fk_bytes text)
{
    fk_ws_message message = { text, false };
    fk_write(ctx, FK_MSG(fk_ws_message, &message));
}

/* fk_write() for a closure. */
static inline void fk_ws_close(fk_ctx *ctx, int code, const char *reason)
{
    fk_ws_closure closure = { code, fk_text(reason) };
    fk_write(ctx, FK_MSG(fk_ws_closure, &closure));
}

/*
 * For a broadcast: makes a message's frame, to be released with fk_drop(). Written as fk_bytes, it
 * passes the stage of any number of channels as it is, so put fk_topics() after that stage. Other
 * bytes, chains and files are logged, and close with 1011. Returns 0, or with *frame empty -EILSEQ
 * or -ENOMEM.
 */
int fk_ws_encode(fk_bytes *frame, const fk_ws_message *message);

/*
 * The same, but compresses the message once, whatever its length. The result holds both forms, and
 * each channel's stage sends the one that its peer reads.
 */
int fk_ws_encode_compressed(fk_bytes *frames, fk_loop *loop, const fk_ws_message *message);

#ifdef __cplusplus
}
#endif

#endif
