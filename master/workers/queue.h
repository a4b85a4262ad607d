/*
 * A worker's queue: a SOCK_SEQPACKET pair that carries one connection in each message. The master
 * sends connections down it, and the worker returns those that are to move. The master keeps the
 * worker's end too, so it can take back whatever the worker has not read (see dispatch.c).
 */
#ifndef MASTER_WORKERS_QUEUE_H
#define MASTER_WORKERS_QUEUE_H

#include "lib/ipc/handoff.h"

#include <fyke/loop.h>

/*
 * A partial send ends the READY state. The queue is READY again when the socket becomes writable or
 * the progress timer fires.
 */
typedef enum {
    FK__QUEUE_READY,
    FK__QUEUE_FULL,     /* waiting for the socket to be writable */
    FK__QUEUE_RETRYING, /* a shortage, such as too many descriptors in flight; it stays writable */
} fk__queue_send_state;

typedef struct {
    fk_loop *loop;
    fk_watch master_end;
    int worker_end;
    fk_timer progress; /* pending while connections may be waiting */

    uint64_t dispatched; /* sent and not taken back */
    size_t unread; /* what would be unread if the worker had read nothing since `progress` began */
    bool returned; /* returned connections may be waiting */
    bool refusing; /* no more connections can be returned */
    fk__queue_send_state sending;
    bool stalled; /* the worker read nothing for 100 ms; its next message clears this */
} fk__queue;

/* Returns 0 or -errno. Close it in either case. */
int fk__queue_open(fk__queue *queue, fk_loop *loop);

/* Takes the two ends of a queue from before an exec, even on failure. Returns 0 or -errno. */
int fk__queue_adopt(fk__queue *queue, fk_loop *loop, int master_end, int worker_end,
                    uint64_t dispatched);
void fk__queue_close(fk__queue *queue);

/*
 * Sends up to a batch, in order. Returns how many were sent. If not all, the queue stops being
 * READY.
 */
size_t fk__queue_send(fk__queue *queue, fk__handoff *batch, size_t count);

/*
 * These receive connections that the worker has not read, or that it has returned. Each takes at
 * most `count`, needs two free descriptors for every one, and returns how many it took.
 */
size_t fk__queue_take_back(fk__queue *queue, fk__handoff *batch, size_t count);
size_t fk__queue_take_returns(fk__queue *queue, fk__handoff *batch, size_t count);

/* Stops the worker from returning connections, so that it drains them instead of moving them. */
void fk__queue_refuse_returns(fk__queue *queue);

/* Shuts both directions down. The worker then drains even what it was waiting to return. */
void fk__queue_shutdown(fk__queue *queue);

/* Whether any connection waits for the worker. */
bool fk__queue_has_unread(const fk__queue *queue);

/* Whether no connection waits in either direction. */
bool fk__queue_is_empty(const fk__queue *queue);

#endif
