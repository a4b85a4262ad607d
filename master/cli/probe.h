/* Finds out whether a Redis would serve the gateway. The caller blocks until it is known. */
#ifndef MASTER_CLI_PROBE_H
#define MASTER_CLI_PROBE_H

#include "worker/gateway/redis/backend.h"

/* Tries the server that the URL names. */
struct backend_diagnosis probe_redis(const struct backend_options *redis);

/* The same, and for a cluster also its slots and each node. The failure is the first found. */
struct backend_diagnosis probe_every_node(const struct backend_options *redis);

#endif
