/* Asks a Redis what it is, from the master, which waits for the answer. */
#ifndef MASTER_CLI_PROBE_H
#define MASTER_CLI_PROBE_H

#include "worker/gateway/redis/backend.h"

struct probe {
    bool is_cluster;
    bool is_replica;
    struct error failure; /* its status is 0 if Redis would serve the gateway */
    bool is_lasting;      /* the failure is a refusal, which waiting will not end */
};

/* Tries the server that the URL names. */
struct probe probe_redis(const struct backend_options *redis);

/* The same, and then each node if it is a cluster. The failure is the first that was found. */
struct probe probe_every_node(const struct backend_options *redis);

#endif
