/*
 * A worker's subscriptions to one Redis, on one link. Redis hears of a name when its first
 * subscriber comes and when its last one leaves, and again after the link was lost.
 */
#ifndef WORKER_GATEWAY_LINKS_HUB_H
#define WORKER_GATEWAY_LINKS_HUB_H

#include "worker/gateway/links/backend.h"
#include "worker/gateway/protocol/event.h"

#include <sys/queue.h>

/* The start of the names of fyke's own channels, which no pattern matches. */
#define PRIVATE_CHANNEL "__fyke__:"

/* Others only read the fields. */
struct hub {
    struct backend *backend;
    size_t max_backlog; /* of a subscriber that reads too slowly */
    fk_redis *redis;    /* NULL while nobody subscribes, or the server is yet to be located */
    char url[NODE_URL_SIZE];
    bool up;
    bool locating;
    struct refusal obstacle; /* why the server could not be located */
    void *topics;            /* a tree, for tsearch() */
    fk_timer upkeep;
};

struct subscription;

/* None of these may subscribe or unsubscribe. */
struct subscription_events {
    /* Redis has confirmed it. If not for the first time, messages may have been missed. */
    void (*on_confirmed)(struct subscription *);
    /* Redis has refused it, with a status of 4xx; or cannot say now, and will be asked again. */
    void (*on_failed)(struct subscription *, const struct refusal *why);
    void (*on_message)(struct subscription *, struct message *);
};

/* The caller sets the first two fields. */
struct subscription {
    const struct subscription_events *events;
    void *owner;
    struct topic *topic;
    LIST_ENTRY(subscription) among_topic;
};

void hub_init(struct hub *hub, struct backend *backend, size_t max_backlog);

/* No event is called during it, nor is on_confirmed for a name that is confirmed already. */
bool hub_subscribe(struct hub *hub, struct subscription *subscription, fk_bytes name,
                   bool is_pattern);
void hub_unsubscribe(struct subscription *subscription);

fk_bytes subscription_name(const struct subscription *subscription);
bool subscription_is_confirmed(const struct subscription *subscription);

/* Closes the link. */
void hub_close(struct hub *hub);

#endif
