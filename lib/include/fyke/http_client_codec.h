/*
 * An HTTP/1.1 client codec, for a channel of your own. Most programs want fyke/http_client.h.
 * Handlers after it write a fk_http_request and read its fk_http_response, one exchange at a time.
 * After a message with `body_follows`, fk_http_chunk brings the body.
 *
 * In a request, an empty method is GET and an empty path is "/". A byte that cannot stand in the
 * path or the query is percent-encoded. Connection, Content-Length and Transfer-Encoding are the
 * codec's to set, and it adds Host if that is missing.
 *
 * A response has the request's `id`, and every field as it came, Content-Type too. Its `length` is
 * its Content-Length, even for HEAD. Any 1xx come before the final response, whose `close` says
 * that the connection takes no further request.
 *
 * A 101 is valid only for a request with `may_switch` and an Upgrade field. The codec fires it and
 * removes itself, so the input after it goes to the next handler. Bytes may be written at once.
 *
 * These errors abort the channel, and the status says more:
 *   -EINVAL      what was written is not valid HTTP, or is out of turn
 *   -EPROTO      a response is malformed, ambiguous or was not asked for
 *   -EMSGSIZE    its head or its trailers are too large
 *   -ECONNRESET  the input ended before the response did
 *
 * The codec has no timeouts. It moves with its channel, at any point of an exchange.
 */
#ifndef FYKE_HTTP_CLIENT_CODEC_H
#define FYKE_HTTP_CLIENT_CODEC_H

#include <fyke/http.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *host; /* for requests that have no Host */
    size_t max_head;  /* bytes of a response's fields, of which there may be 100; 0 is 32 KiB */
    uint64_t reserved_[2];
} fk_http_client_codec_options;

/* The codec, named "http client". `options` may be NULL. */
fk_stage fk_http_client_codec(const fk_http_client_codec_options *options);

typedef struct {
    bool is_ready;       /* the connection can take a request */
    bool is_unanswered;  /* a request has been written, and not a byte has come in answer */
    const char *problem; /* why the codec has failed, as a constant text; or NULL */
} fk_http_client_codec_status;

/* From any context of the channel. It is all zero if the channel has no such codec. */
fk_http_client_codec_status fk_http_client_codec_status_of(const fk_ctx *ctx);

/* The value of the response's first field with this name, in any case, or NULL. */
const fk_bytes *fk_http_find_response_header(const fk_http_response *response, fk_bytes name);

#ifdef __cplusplus
}
#endif

#endif
