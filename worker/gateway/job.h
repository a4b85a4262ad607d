/*
 * Carries out an order. Its commands go to Redis in rounds, so that a client has a bounded number
 * in flight, and the next round waits until the client reads. A job runs to its end even if its
 * client leaves.
 */
#ifndef WORKER_GATEWAY_JOB_H
#define WORKER_GATEWAY_JOB_H

#include "worker/gateway/grant.h"
#include "worker/gateway/order.h"

/*
 * The state of a client's handler, which keeps that client's commands in order: no further request
 * is read while a job has some to send.
 */
struct lane {
    struct job *sending;
    size_t in_flight; /* of all its jobs */
};

/* Takes over the order and the answer. Returns false, having taken neither, without memory. */
bool job_start(const struct grant *grant, const struct order *order, const struct answer *answer);

/* Tells the lane's waiting job, if any, that the client is reading again or has left. */
void lane_wake(struct lane *lane);

#endif
