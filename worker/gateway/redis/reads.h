/*
 * A link for commands that only read, to a Redis with a client-output-buffer-limit. Redis closes a
 * link for one reply that is too large, and the other replies are lost with it. Here that costs no
 * write, and the reads are sent again one at a time, so that only the large one fails.
 */
#ifndef WORKER_GATEWAY_REDIS_READS_H
#define WORKER_GATEWAY_REDIS_READS_H

#include "worker/gateway/redis/cluster/node.h"

struct reads {
    const struct node_owner *owner;
    const char *url;
    fk_redis *shared; /* each is opened when it is first needed */
    fk_redis *second; /* has one command under way: the next of the first in `lost` */
    STAILQ_HEAD(, read_call) lost;
};

void reads_init(struct reads *reads, const struct node_owner *owner, const char *url);

/* Fails the commands under way. The owner must be closed. */
void reads_close(struct reads *reads);

/* As fk_redis_send(). A command for which Redis also closes the second link gets -EMSGSIZE. */
int reads_send(struct reads *reads, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
               size_t count);

#endif
