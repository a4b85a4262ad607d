/*
 * A worker's queue of connections. The master keeps the worker's end too, so it can take back
 * whatever the worker has not received: the kernel gives each message to one reader.
 */
#ifndef MASTER_QUEUE_H
#define MASTER_QUEUE_H

#include "lib/ipc/handoff.h"

#include <fyke/loop.h>

typedef struct {
    fk_loop *loop;
    fk_watch near_end; /* watched while it is blocked */
    int far_end;
    fk_timer progress; /* pending while connections may be waiting */

    uint64_t handed;   /* sent and not taken back */
    uint64_t received; /* how many of those the worker had when `progress` started */
    bool blocked;      /* it takes no more just now */
    bool stalled;      /* it stood still; whoever acts on that clears it */
} fk__queue;

/* Returns 0 or -errno. Close it in either case. */
int fk__queue_open(fk__queue *queue, fk_loop *loop);
void fk__queue_close(fk__queue *queue);

/* Sends up to a batch. Returns how many of the first went, and is blocked unless all did. */
size_t fk__queue_send(fk__queue *queue, const fk__handoff *batch, size_t count);

/* Takes back at most `count`, for which there must be free descriptors. Returns how many. */
size_t fk__queue_take_back(fk__queue *queue, fk__handoff *batch, size_t count);

bool fk__queue_is_empty(const fk__queue *queue);

#endif
