/*
 * One link on which a worker subscribes, and so one order of messages. Redis hears of a name when
 * its first subscription comes and when its last one leaves, and again after the link was lost.
 */
#ifndef WORKER_GATEWAY_REDIS_SUBSCRIBER_H
#define WORKER_GATEWAY_REDIS_SUBSCRIBER_H

#include "worker/gateway/redis/backend.h"
#include "worker/gateway/redis/message.h"

#include <sys/queue.h>

enum { ADDRESS_SIZE = sizeof((fk_redis_endpoint){ 0 }.address), RUN_ID_SIZE = 41 };

/* Every node of a cluster has every published message, but only its own keyspace notifications. */
enum subscriber_role {
    SUBSCRIBER_MESSAGES, /* at any node; on a single Redis it passes on notifications too */
    SUBSCRIBER_KEYSPACE, /* at one master of a cluster */
};

struct subscription;

/* None of these may subscribe or unsubscribe. */
struct subscription_callbacks {
    /* Redis has confirmed it. If not for the first time, messages may have been missed. */
    void (*on_confirmed)(struct subscription *);
    /* Redis has refused it, with a status of 4xx; or cannot say now, and will be asked again. */
    void (*on_failed)(struct subscription *, const struct error *why);
    void (*on_message)(struct subscription *, struct message *);
    /* May be NULL. The hub's list of masters has changed. */
    void (*on_masters_changed)(struct subscription *);
};

/* The caller sets the first two fields. */
struct subscription {
    const struct subscription_callbacks *callbacks;
    void *arg;
    struct topic *topic;
    LIST_ENTRY(subscription) in_topic;
};

/* Others only read the first group of fields. */
struct subscriber {
    struct backend *backend;
    enum subscriber_role role;
    char address[ADDRESS_SIZE]; /* of its node; empty on a single Redis, or until one is chosen */
    char run_id[RUN_ID_SIZE];   /* of the server; empty if the user may not send INFO */
    fk_redis *redis;            /* NULL until the server is located */
    bool up;
    bool locating;
    bool has_asked_run_id;
    bool may_relocate;  /* its node has failed it */
    struct error error; /* why the server could not be located */
    void *topics;       /* a tree, for tsearch() */
    uint64_t messages;  /* how many it has received */
    fk_timer upkeep;

    /* For the hub. */
    LIST_ENTRY(subscriber) in_pubsub;
    size_t users;
    bool is_at_master;
    struct subscription probe;
    fk_time probe_heard_at;

    /* For the relay. */
    struct journal *journal;
    LIST_HEAD(, pickup) pickups;
};

/* It connects at its first subscription. Returns NULL without memory. */
struct subscriber *subscriber_new(struct backend *backend, enum subscriber_role role,
                                  const char *address);

/* Closes the link. With no subscription left, the subscriber may then be given to free(). */
void subscriber_close(struct subscriber *subscriber);

/* Renews all its subscriptions, at the first live master. */
void subscriber_relocate(struct subscriber *subscriber);

/* No event is called during it, nor is on_confirmed for a name that is confirmed already. */
bool subscriber_add(struct subscriber *subscriber, struct subscription *subscription, fk_bytes name,
                    bool is_pattern);

/* Gives a message to the subscriptions that it is for. */
void subscriber_deliver(struct subscriber *subscriber, struct message *message);

/* Calls on_masters_changed for each subscription. */
void subscriber_announce_masters(struct subscriber *subscriber);

/* Publishes on a shared link, keeping the worker alive until that is done. It may fail unseen. */
void subscriber_publish(struct subscriber *subscriber, fk_bytes channel, fk_bytes payload);

void subscription_remove(struct subscription *subscription);
fk_bytes subscription_name(const struct subscription *subscription);
bool subscription_is_confirmed(const struct subscription *subscription);

#endif
