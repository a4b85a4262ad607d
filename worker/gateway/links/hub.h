/*
 * A worker's subscribers to one Redis. A single server needs one. On a cluster, a stream keeps to
 * one node for messages, since each node has them in an order of its own, and needs every master
 * for keyspace notifications.
 */
#ifndef WORKER_GATEWAY_LINKS_HUB_H
#define WORKER_GATEWAY_LINKS_HUB_H

#include "worker/gateway/links/subscriber.h"

/* Others only read the fields. */
struct hub {
    struct backend *backend;
    size_t max_backlog; /* of a stream that is read too slowly */
    LIST_HEAD(, subscriber) subscribers;
    bool knows_masters; /* each has a subscriber FOR_KEYSPACE, unless Redis is a single server */
    fk_timer survey;
};

void hub_init(struct hub *hub, struct backend *backend, size_t max_backlog);

/*
 * The subscriber at a node's address, or at the first live master if that is "". It lasts while the
 * caller counts itself in `users`, and otherwise until the loop runs. NULL without memory.
 */
struct subscriber *hub_subscriber(struct hub *hub, enum subscriber_role role, const char *address);

/* Closes the links. */
void hub_close(struct hub *hub);

#endif
