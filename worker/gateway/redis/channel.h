/* The channels that are not a client's own: fyke's, and those on which Redis names keys. */
#ifndef WORKER_GATEWAY_REDIS_CHANNEL_H
#define WORKER_GATEWAY_REDIS_CHANNEL_H

#include <fyke/bytes.h>

/* The start of the names of the channels on which workers talk to each other. */
#define PRIVATE_CHANNEL "__fyke__:"

enum channel_kind {
    CHANNEL_ORDINARY,
    CHANNEL_PRIVATE,
    CHANNEL_KEYSPACE,      /* keyspace notifications, which a cluster does not pass between nodes */
    CHANNEL_INVALIDATIONS, /* of client-side caching */
};

enum { UNKNOWN_DATABASE = -1 };

struct channel {
    enum channel_kind kind;
    int database; /* of keyspace notifications */
};

/* What a channel is, by its name. For a pattern: what all its matches are, by its literal start. */
struct channel channel_classify(fk_bytes name);

/* Whether a subscription to this channel or pattern may bring keyspace notifications. */
bool channel_may_be_keyspace(fk_bytes name, bool is_pattern);

#endif
