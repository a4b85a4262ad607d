/* The topology of a Redis Cluster. See docs/cluster.md. */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_H
#define WORKER_GATEWAY_REDIS_CLUSTER_H

#include "worker/gateway/redis/slot_cache.h"
#include "worker/gateway/redis/topology.h"

/* `slots` is the reply to CLUSTER SLOTS of the node at `url`. Returns 0 or -ENOMEM. */
int cluster_open(struct topology **out, struct link_factory *links, const char *url,
                 struct slot_cache *slot_cache, fk_bytes slots);

#endif
