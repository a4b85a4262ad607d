/*
 * The link on which one Redis tells this worker of changed keys. Each PONG proves that every
 * earlier notice has arrived, and renews the lease on the worker's entries.
 */
#ifndef WORKER_GATEWAY_REDIS_CACHE_TRACKER_H
#define WORKER_GATEWAY_REDIS_CACHE_TRACKER_H

#include "worker/gateway/redis/backend.h"
#include "worker/gateway/redis/cache/store.h"

/* Others only read the fields. */
struct tracker {
    struct store *store;
    struct backend *backend;
    struct source source;
    fk_redis *redis;
    bool tracking;   /* so what is read from now on may be cached */
    fk_time sent_at; /* of the command that will renew the lease, or 0 */
    fk_timer tick;
};

void tracker_start(struct tracker *tracker, struct store *store, struct backend *backend,
                   size_t redis_index);
void tracker_stop(struct tracker *tracker);

#endif
