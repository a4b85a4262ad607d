/* Reads an HTTP request in the Upstash REST protocol: its token, and what it asks for. */
#ifndef WORKER_GATEWAY_HTTP_REQUEST_H
#define WORKER_GATEWAY_HTTP_REQUEST_H

#include "worker/gateway/core/gateway.h"
#include "worker/gateway/core/stream.h"
#include "worker/gateway/http/response.h"

/* What a path asks for. */
struct endpoint {
    enum {
        ENDPOINT_COMMAND, /* the path is the command */
        ENDPOINT_ROOT,    /* the body is */
        ENDPOINT_PIPELINE,
        ENDPOINT_TRANSACTION,
        ENDPOINT_SUBSCRIBE,
        ENDPOINT_PSUBSCRIBE,
        ENDPOINT_HEALTH,
    } kind;
    const char *name; /* for the access log; NULL for a command */
};

/* Compiles the routes, once and before any request. Returns false without memory. */
bool request_init_routes(void);

const struct endpoint *request_find_endpoint(const fk_http_request *request);

/*
 * Checks the method, the token and the headers that describe the body, which need not have come.
 * Returns the token's principal, or NULL having sent the response, as to a health check.
 */
const struct principal *request_check_head(const struct gateway *gateway,
                                           const fk_http_request *request,
                                           const struct endpoint *endpoint,
                                           struct http_response *response);

/* Whether the method is POST or PUT. The head must have passed the check. */
static inline bool request_has_body(const fk_http_request *request)
{
    return request->method.ptr[0] == 'P';
}

/* Fills in a zeroed batch, and sets the response's format. Clear the batch if that fails. */
bool request_read_batch(const fk_http_request *request, const struct endpoint *endpoint,
                        struct batch *batch, struct http_response *response, struct error *error);

/* Adds the names to an empty list, and stores them in `names`. */
bool request_read_channels(const fk_http_request *request, struct channel_list *channels,
                           fk_buf *names, struct error *error);

#endif
