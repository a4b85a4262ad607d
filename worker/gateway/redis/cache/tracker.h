/* The link on which one Redis sends this worker its invalidations, by CLIENT TRACKING. */
#ifndef WORKER_GATEWAY_REDIS_CACHE_TRACKER_H
#define WORKER_GATEWAY_REDIS_CACHE_TRACKER_H

#include "worker/gateway/redis/backend.h"
#include "worker/gateway/redis/cache/store.h"

/* Others only read the fields. */
struct tracker {
    struct store *store;
    struct backend *backend;
    struct cache_source source;
    fk_redis *redis;
    bool tracking;   /* invalidations arrive, so what is read from now on may be cached */
    fk_time sent_at; /* of the PING or SUBSCRIBE that will renew the lease, or 0 */
    fk_timer tick;
};

/* `redis_index` is below the store's redis_count, and differs for each of its backends. */
void tracker_start(struct tracker *tracker, struct store *store, struct backend *backend,
                   size_t redis_index);
void tracker_stop(struct tracker *tracker);

#endif
