/* A pub/sub message from Redis, and what the name of its channel says about it. */
#ifndef WORKER_GATEWAY_REDIS_MESSAGE_H
#define WORKER_GATEWAY_REDIS_MESSAGE_H

#include <fyke/buf.h>

#include <stdint.h>

/* The prefix of the channels that workers use among themselves. */
#define PRIVATE_CHANNEL "__fyke__:"

enum channel_kind {
    CHANNEL_ORDINARY,
    CHANNEL_PRIVATE,
    CHANNEL_KEYSPACE,      /* keyspace notifications, which a cluster does not pass between nodes */
    CHANNEL_INVALIDATIONS, /* of client-side caching */
};

enum { UNKNOWN_DATABASE = -1, MESSAGE_ENCODINGS = 2 };

struct channel_info {
    enum channel_kind kind;
    int database; /* of keyspace notifications */
};

/* Lent to each subscription in turn, for the length of its callback. */
struct message {
    bool by_pattern;
    fk_bytes pattern;
    fk_bytes channel;
    fk_bytes payload;
    struct channel_info channel_info;
    uint64_t number;                     /* increases along its link, or along its replay */
    const struct journal_reader *replay; /* set if it is replayed for streams that moved here */

    /* Empty at first, and freed after delivery. Receivers share their encodings of it here. */
    fk_buf encoded[MESSAGE_ENCODINGS];
};

/* Classifies a channel by its name. A pattern is classified by its literal prefix. */
struct channel_info channel_classify(fk_bytes name);

/* Whether a subscription to this channel or pattern may bring keyspace notifications. */
bool channel_may_be_keyspace(fk_bytes name, bool is_pattern);

#endif
