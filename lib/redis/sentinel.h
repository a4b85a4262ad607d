/* Finds the primary through Redis Sentinel, for all the clients of a loop that have the same URL.
 */
#ifndef LIB_REDIS_SENTINEL_H
#define LIB_REDIS_SENTINEL_H

#include "lib/redis/link.h"

#include <sys/queue.h>

/* The client sets the first two fields and zeroes the rest. */
typedef struct fk__sentinel_client {
    fk__link *link;
    fk_task on_change; /* queued when the address or the problem in `link->primary` has changed */

    struct sentinel_group *group;
    LIST_ENTRY(fk__sentinel_client) in_group;
    fk_time confirming_since;
} fk__sentinel_client;

/* Call it before the link opens, whose `primary` it sets. Returns 0 or -errno. */
int fk__sentinels_join(fk__sentinel_client *client);

/*
 * Whether the server that the link has just connected to may be used: a Sentinel has named it a
 * moment ago, or none answers in time. If not, the Sentinels are being asked: call it again soon.
 */
bool fk__sentinels_confirm(fk__sentinel_client *client);

/* These do nothing for a client that has not joined. */
void fk__sentinels_leave(fk__sentinel_client *client);

/* Has the Sentinels asked again soon, since the client could not reach the primary or has lost it.
 */
void fk__sentinels_ask(fk__sentinel_client *client);

#endif
