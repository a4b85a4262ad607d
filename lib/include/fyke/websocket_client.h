/*
 * A WebSocket client: an outbound channel whose handlers read and write the messages of
 * fyke/websocket.h. They get the server's final response as a fk_http_response event, whatever its
 * status, and on_active once the handshake has succeeded. What they write before that waits.
 *
 * If the connection or the handshake fails, they get a fk_ws_closure event with 1006 and the cause,
 * then on_error, and are removed. The error is the socket's, that of TLS, or one of these:
 *   -ECONNREFUSED  the response is not a 101; no redirect is followed
 *   -EPROTO        it is malformed, or is not an answer to this handshake
 *   -ETIMEDOUT     it took too long
 *   -EINVAL        a header or a subprotocol is not valid HTTP
 */
#ifndef FYKE_WEBSOCKET_CLIENT_H
#define FYKE_WEBSOCKET_CLIENT_H

#include <fyke/socket.h>
#include <fyke/tls.h>
#include <fyke/websocket.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { FK_WS_MAX_HEADERS = 64, FK_WS_MAX_STAGES = 32 };

/* Set `url`. Zero is the default in each other field. */
typedef struct {
    const char *url; /* ws[s]://HOST[:PORT][/PATH][?QUERY] */

    /* For wss, from fk_tls_new_client(). Without it, a loop reads the system's certificates once.
     */
    const fk_tls *tls;

    /* Such as Authorization, Cookie or Origin; but not Upgrade or any Sec-WebSocket field. */
    const fk_http_header *headers;
    size_t header_count;

    fk_time handshake_timeout; /* once connected; 10 s */
    fk_ws_options websocket;   /* `protocols` and `compression` are offered; `origins` is unused */
    fk_socket_options socket;

    uint64_t reserved_[4];
} fk_ws_client_options;

/* NULL if the URL can be used, or else what was expected of it. Fits an fk_option's `check`. */
const char *fk_ws_check_url(const char *url);

/*
 * As fk_connect(), with the stages for TLS and WebSocket put before those of `pipeline`. `options`
 * is lent. Returns 0, or -errno with no channel made: -EINVAL for a bad URL, a header that is the
 * client's to set, or too many headers or stages.
 */
int fk_ws_connect(fk_loop *loop, const fk_ws_client_options *options, const fk_stage *pipeline,
                  fk_ref *last);

/*
 * As fk_restore_channel(), for a client that fk_save_channel() took along. That says -EAGAIN until
 * the handshake is over.
 */
int fk_ws_restore(fk_loop *loop, fk_saved *saved, const fk_ws_client_options *options,
                  const fk_stage *pipeline, fk_ref *last);

#ifdef __cplusplus
}
#endif

#endif
