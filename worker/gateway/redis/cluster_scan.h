/*
 * SCAN over one master after another. The client's cursor is a decimal number that holds
 * the whole position, so any worker on any machine can go on from it.
 */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_SCAN_H
#define WORKER_GATEWAY_REDIS_CLUSTER_SCAN_H

#include "worker/gateway/redis/slot_map.h"

struct scan {
    uint64_t cursor; /* the master's own */
    size_t master;
    size_t master_count;
    unsigned fingerprint; /* of the map on which the scan began */
};

/* Reads the cursor of a SCAN command. Returns false if the cursor is invalid. */
bool scan_read(struct scan *scan, fk_bytes command);

/* Whether the map must be fetched before the next step. */
bool scan_needs_map(const struct scan *scan, const struct slot_map *map);

/* Writes the command for the master, and returns that; or NULL if the cluster has changed. */
struct node *scan_step(struct scan *scan, const struct slot_map *map, fk_bytes command,
                       fk_buf *out);

/* Writes the master's reply with the client's next cursor. */
void scan_put_reply(struct scan scan, fk_bytes reply, fk_buf *out);

#endif
