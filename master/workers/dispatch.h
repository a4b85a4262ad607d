/* The connections that are in the master, on their way to a worker. */
#ifndef MASTER_WORKERS_DISPATCH_H
#define MASTER_WORKERS_DISPATCH_H

#include "master/workers/member.h"

/* Starts zeroed. The listeners are paused while any wait, which bounds them. */
typedef struct {
    fk__handoff *waiting;
    size_t count, capacity;
} fk__dispatcher;

/* Takes a connection. Returns 0, or -ENOMEM and does not. */
int fk__dispatch_add(fk__dispatcher *dispatcher, fk__handoff handoff);

/* Removes the oldest new connection of a listener that waits. Returns it, or -ENOENT. */
int fk__dispatch_take(fk__dispatcher *dispatcher, uint32_t listener);

/*
 * Takes back from the workers that are not available, takes what workers have returned, and sends
 * all that anyone has room for.
 */
void fk__dispatch(fk__dispatcher *dispatcher, fk__members *members, int policy);

/* Has the workers with more than their share of the connections return the rest. */
void fk__dispatch_rebalance(fk__members *members, int policy);

/* Whether every connection has reached a worker. */
bool fk__dispatch_is_done(const fk__dispatcher *dispatcher, const fk__members *members);

/* Closes the connections that wait here or in a queue, and leaves the dispatcher zeroed. */
void fk__dispatch_abandon(fk__dispatcher *dispatcher, fk__members *members);

#endif
