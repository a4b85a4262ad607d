/*
 * A worker's queue of connections. The master keeps the worker's end too, so it can take back
 * whatever the worker has not received: the kernel gives each message to one reader.
 * In the other direction, the worker returns connections that are to move.
 */
#ifndef MASTER_WORKERS_QUEUE_H
#define MASTER_WORKERS_QUEUE_H

#include "lib/ipc/handoff.h"

#include <fyke/loop.h>

typedef struct {
    fk_loop *loop;
    fk_watch near_end;
    int far_end;
    fk_timer progress; /* pending while connections may be waiting */

    uint64_t handed;  /* sent and not taken back */
    size_t unread;    /* bytes that would wait, had the worker read none since `progress` began */
    bool returned;    /* connections may have come back */
    bool refusing;    /* no more can */
    bool blocked;     /* it takes no more just now */
    bool awaits_room; /* because it is full */
    bool stalled;     /* it stood still; whoever acts on that clears it */
} fk__queue;

/* Returns 0 or -errno. Close it in either case. */
int fk__queue_open(fk__queue *queue, fk_loop *loop);

/* Takes the two ends of a queue from before an exec, even on failure. Returns 0 or -errno. */
int fk__queue_adopt(fk__queue *queue, fk_loop *loop, int near_end, int far_end, uint64_t handed);
void fk__queue_close(fk__queue *queue);

/* Sends up to a batch. Returns how many of the first went, and is blocked unless all did. */
size_t fk__queue_send(fk__queue *queue, fk__handoff *batch, size_t count);

/*
 * Each takes at most `count`, for which there must be two free descriptors each, and returns how
 * many: of those that the worker has not received, or of those that it has returned.
 */
size_t fk__queue_take_back(fk__queue *queue, fk__handoff *batch, size_t count);
size_t fk__queue_take_returns(fk__queue *queue, fk__handoff *batch, size_t count);

/* Lets no more connections come back, so that a worker that is moving them drains them instead. */
void fk__queue_refuse_returns(fk__queue *queue);

/* Ends both directions. Such a worker then drains even those that it was waiting to move. */
void fk__queue_hang_up(fk__queue *queue);

/* Whether any connection waits for the worker. */
bool fk__queue_has_unread(const fk__queue *queue);

/* Whether none waits in either direction. */
bool fk__queue_is_empty(const fk__queue *queue);

#endif
