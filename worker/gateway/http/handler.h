/* The gateway's handler, which follows the HTTP codec and turns requests into jobs and streams. */
#ifndef WORKER_GATEWAY_HTTP_HANDLER_H
#define WORKER_GATEWAY_HTTP_HANDLER_H

#include "worker/gateway/core/gateway.h"

/* Its `cfg` is a gateway that has started. */
extern const fk_handler gateway_handler;

/* For the codec's options: gives its own error responses the headers that the gateway's have. */
void gateway_configure_http(const struct gateway *gateway, fk_http_options *options);

/* Goes on with a job that another worker handed over. */
void gateway_take_over(const struct gateway *gateway, fk_bytes state);

#endif
