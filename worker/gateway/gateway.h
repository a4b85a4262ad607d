/* The Redis gateway: the handler after the HTTP codec, and each worker's links to Redis. */
#ifndef WORKER_GATEWAY_GATEWAY_H
#define WORKER_GATEWAY_GATEWAY_H

#include "worker/gateway/grant.h"

/* The caller sets the first group of fields before the workers start, and zeroes the rest. */
struct gateway {
    struct backend_options redis;
    const char *token;
    const char *read_only_token; /* may be NULL */
    fk_option_list origins;
    struct scripts *scripts; /* in memory that the workers share */

    struct backend backend;
    struct grant grants[2];
    size_t grant_count;
};

/* Its `cfg` is the gateway. */
extern const fk_handler gateway_handler;

/* In each worker. Starting returns 0 or -errno. */
int gateway_start(struct gateway *gateway, fk_loop *loop);
void gateway_stop(struct gateway *gateway);

#endif
