/* Asks a Redis what it is, from the master, which waits for the answer. */
#ifndef MASTER_CLI_PROBE_H
#define MASTER_CLI_PROBE_H

#include "worker/gateway/links/backend.h"

struct probe {
    bool is_cluster;
    struct refusal failure; /* its status is 0 if Redis would serve the gateway */
};

struct probe probe_redis(const struct backend_options *redis);

#endif
