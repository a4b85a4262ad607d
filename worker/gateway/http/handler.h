/* The gateway's HTTP front end, as the fyke command sees it. */
#ifndef WORKER_GATEWAY_HTTP_HANDLER_H
#define WORKER_GATEWAY_HTTP_HANDLER_H

#include "worker/gateway/core/gateway.h"

#include <fyke/cors.h>

struct http_gateway {
    const struct gateway *core; /* it must have started before the first connection */
    fk_cors_options cors;       /* its origins are from --cors */
    bool compress;
    fk_http_options codec;
};

/* Follows the HTTP codec, and adds stages between them. Its `cfg` is a struct http_gateway. */
extern const fk_handler gateway_handler;

/* Continues a job that another worker passed to fk_worker_hand_over(). */
void gateway_take_over(const struct http_gateway *gateway, fk_bytes state);

/*
 * Before the workers start: completes the options, compiles the routes, and registers the count of
 * responses by status. Returns 0, or -errno having logged the cause.
 */
int gateway_configure_http(struct http_gateway *gateway);

#endif
