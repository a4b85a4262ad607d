/*
 * What is written to a socket while it is being read. Usually that is little, and the kernel takes
 * it all at the end of the batch: so it waits on the stack, and needs no queue.
 */
#ifndef LIB_NET_REPLIES_H
#define LIB_NET_REPLIES_H

#include "lib/net/outbound.h"

#include <fyke/handler.h>

/* Invariant: while there are bytes here, the socket's queue is empty. */
typedef struct fk__replies {
    struct fk__replies *outer; /* a handler may run another loop */
    const fk_ctx *head;
    size_t len, capacity;
    char bytes[8192];
} fk__replies;

/* Between these two, the socket's replies may go here, up to `limit` bytes. */
void fk__replies_open(fk__replies *replies, const fk_ctx *head, size_t limit);
void fk__replies_close(fk__replies *replies);

/* The replies of the socket, or NULL unless it is being read. */
fk__replies *fk__replies_of(const fk_ctx *head);

/* Returns false if the message is not bytes, or does not fit. */
bool fk__replies_add(fk__replies *replies, fk_msg msg);

/* Moves them to the queue. Returns 0 or -ENOMEM. */
int fk__replies_queue(fk__replies *replies, fk__outbound **queue);

/* Sends them, stores how many bytes went, and queues the rest. Returns 0 or -errno. */
int fk__replies_send(fk__replies *replies, int fd, int flags, fk__outbound **queue, uint64_t *sent);

#endif
