/*
 * A worker's subscriptions to one Redis. Many subscriptions share a subscriber, which is one link
 * and so one order of messages. A single server needs one subscriber.
 *
 * On a cluster every node receives every published message, but each in an order of its own, so a
 * stream stays with one node for those. Keyspace notifications are not passed between nodes, so a
 * stream that wants them also subscribes at every master.
 */
#ifndef WORKER_GATEWAY_REDIS_PUBSUB_H
#define WORKER_GATEWAY_REDIS_PUBSUB_H

#include "worker/gateway/redis/backend.h"
#include "worker/gateway/redis/message.h"

#include <sys/queue.h>

enum { ADDRESS_SIZE = sizeof((fk_redis_endpoint){ 0 }.address), RUN_ID_SIZE = 41 };

struct subscription;

/* A callback must not add or remove a subscription. */
struct subscription_callbacks {
    /* Redis has confirmed the subscription. A repeated call means messages may have been missed. */
    void (*on_confirmed)(struct subscription *);
    /* If the error's kind is ERROR_UNAVAILABLE or ERROR_TIMEOUT, the subscription is retried. */
    void (*on_failed)(struct subscription *, const struct error *);
    void (*on_message)(struct subscription *, struct message *);
    /* May be NULL. The cluster's masters have changed, or have become known. */
    void (*on_masters_changed)(struct subscription *);
};

/* The caller sets the first two fields. */
struct subscription {
    const struct subscription_callbacks *callbacks;
    void *arg;
    struct pubsub_topic *topic;
    LIST_ENTRY(subscription) in_topic; /* newest first */
};

enum subscriber_role {
    SUBSCRIBER_MESSAGES, /* at any node; on a single Redis it delivers notifications too */
    SUBSCRIBER_KEYSPACE, /* at one master of a cluster */
};

struct subscriber {
    LIST_ENTRY(subscriber) in_pubsub;
    struct backend *backend;
    enum subscriber_role role;
    char address[ADDRESS_SIZE]; /* of its node; empty on a single Redis, or until one is chosen */
    char run_id[RUN_ID_SIZE];   /* of the server; empty if the user may not send INFO */
    bool is_at_master;
    size_t users; /* a reference count, which its users keep */

    /* Private to pubsub.c. */
    fk_redis *redis; /* NULL until the server is chosen */
    bool up;
    fk_time connected_at;
    bool awaits_table;
    bool has_asked_run_id;
    bool may_change_node; /* its node has failed */
    struct error error;   /* why no link could be opened */
    void *topics;         /* a tree, for tsearch() */
    uint64_t messages;    /* how many it has received */
    fk_timer maintenance;
    struct subscription probe;
    fk_time probe_received_at;

    /* Private to handover.c. */
    struct journal *journal;
    LIST_HEAD(, journal_reader) readers;
};

/* Others only read the fields. */
struct pubsub {
    struct backend *backend;
    size_t max_backlog; /* of a stream that is read too slowly */
    LIST_HEAD(, subscriber) subscribers;
    bool knows_masters; /* each has a SUBSCRIBER_KEYSPACE, unless Redis is a single server */
    fk_timer refresh;
};

void pubsub_init(struct pubsub *pubsub, struct backend *backend, size_t max_backlog);

/*
 * For a backend's on_master_lost. A cluster's node confirms a PUBLISH before it has passed the
 * message on, so the subscriptions at its other nodes are told that they may have missed some.
 */
void pubsub_report_lost_master(void *pubsub, const char *url);

/* Closes the links. */
void pubsub_close(struct pubsub *pubsub);

/*
 * The subscriber at a node's address, or at the first live master if that is "". It connects at its
 * first subscription. It lives while `users` is not 0, and at least until the loop runs again.
 * Returns NULL without memory.
 */
struct subscriber *pubsub_subscriber(struct pubsub *pubsub, enum subscriber_role role,
                                     const char *address);

/*
 * Returns false without memory. It calls no callback. If the name is confirmed already, then
 * on_confirmed is not called later either.
 */
bool subscriber_add(struct subscriber *subscriber, struct subscription *subscription, fk_bytes name,
                    bool is_pattern);

/* Passes a message to the subscriptions that it matches. */
void subscriber_deliver(struct subscriber *subscriber, struct message *message);

/* Publishes on a shared link, and keeps the worker alive until that is done. Errors are ignored. */
void subscriber_publish(struct subscriber *subscriber, fk_bytes channel, fk_bytes payload);

void subscription_remove(struct subscription *subscription);
fk_bytes subscription_name(const struct subscription *subscription);
bool subscription_is_confirmed(const struct subscription *subscription);

#endif
