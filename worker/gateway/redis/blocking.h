/* One blocking command, on a link of its own. */
#ifndef WORKER_GATEWAY_REDIS_BLOCKING_H
#define WORKER_GATEWAY_REDIS_BLOCKING_H

#include "worker/gateway/redis/link_pool.h"

struct blocking_call;

/* Given Redis's reply, or else why there is none. It must call blocking_call_free(). */
typedef void blocking_call_done_fn(void *arg, const struct error *why, fk_bytes reply);

struct wait_options {
    fk_bytes command;  /* it is copied */
    fk_time until;     /* when its own timeout ends if it has been sent before, and otherwise 0 */
    const void *owner; /* stands for the token, whose share of the pool it takes */
    size_t held;       /* the bytes that the caller keeps until it ends */
    blocking_call_done_fn *done;
    void *arg;
};

/* Sends the command. `done` is called once, later. Returns NULL without memory. */
struct blocking_call *blocking_call_start(struct link_pool *pool,
                                          const struct wait_options *options);

/* Ends the command at once if it has not ended. `done` is not called. */
void blocking_call_free(struct blocking_call *wait);

/*
 * For a drain: has the command end as if its timeout had come, once the pool's grace is over. If
 * Redis will not have that, it fails after as long again.
 */
void blocking_call_drain(struct blocking_call *wait);

/*
 * Works towards taking the command back from Redis, and is to be called until it is no longer
 * -EAGAIN. At 0, what it stores is what blocking_call_start() needs to go on; unless the wait is
 * freed, it goes on by itself a moment later. -ENOTSUP means that the command cannot be taken back.
 */
int blocking_call_suspend(struct blocking_call *wait, fk_bytes *command, fk_time *until);

/* Undoes blocking_call_suspend(), if that was called: the command blocks again at once. */
void wait_resume(struct blocking_call *wait);

/* Fails each of the pool's commands, because the server is stopping. */
void wait_cancel_all(struct link_pool *pool);

#endif
