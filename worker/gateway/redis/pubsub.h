/*
 * A worker's subscribers to one Redis. A single server needs one. On a cluster, a stream keeps to
 * one node for messages, since each node has them in an order of its own, and needs every master
 * for keyspace notifications.
 */
#ifndef WORKER_GATEWAY_REDIS_PUBSUB_H
#define WORKER_GATEWAY_REDIS_PUBSUB_H

#include "worker/gateway/redis/subscriber.h"

/* Others only read the fields. */
struct pubsub {
    struct backend *backend;
    size_t max_backlog; /* of a stream that is read too slowly */
    LIST_HEAD(, subscriber) subscribers;
    bool knows_masters; /* each has a subscriber SUBSCRIBER_KEYSPACE, unless Redis is a single
                           server */
    fk_timer survey;
};

void pubsub_init(struct pubsub *pubsub, struct backend *backend, size_t max_backlog);

/*
 * The subscriber at a node's address, or at the first live master if that is "". It lasts while the
 * caller counts itself in `users`, and otherwise until the loop runs. NULL without memory.
 */
struct subscriber *pubsub_subscriber(struct pubsub *pubsub, enum subscriber_role role,
                                     const char *address);

/* Closes the links. */
void pubsub_close(struct pubsub *pubsub);

#endif
