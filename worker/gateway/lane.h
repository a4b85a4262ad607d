/*
 * The state of a client's handler, which keeps that client's commands in order. A request that
 * cannot hand all its work to the shared link at once holds the lane: until it lets go, no further
 * request is read.
 */
#ifndef WORKER_GATEWAY_LANE_H
#define WORKER_GATEWAY_LANE_H

#include <fyke/buf.h>
#include <fyke/handler.h>

/* With this many commands in flight, no further request is read either. */
enum { LANE_WIDTH = 32 };

/* The part of a job or a stream that can hold a lane. */
struct holder {
    fk_task wake;                          /* queued whenever the lane or its client changes */
    int (*save)(void *arg, fk_buf *state); /* as a handler's on_save, given the task's `arg` */
};

struct lane {
    struct holder *holder;
    uint32_t in_flight; /* commands on the shared link */
    bool hung_up;       /* the client has closed its side */
    bool draining;
};

/* The client's lane, or NULL if the client has left. */
static inline struct lane *lane_of(fk_ref client)
{
    fk_ctx *ctx = fk_ref_get(client);

    return ctx ? fk_state(ctx) : NULL;
}

/* Has the lane held, or no longer held, by this holder, and reading paused or resumed to match. */
static inline void lane_hold(fk_ref client, struct holder *holder, bool holds)
{
    fk_ctx *ctx = fk_ref_get(client);
    struct lane *lane = ctx ? fk_state(ctx) : NULL;

    if (!lane)
        return;
    if (holds)
        lane->holder = holder;
    else if (lane->holder == holder)
        lane->holder = NULL;
    (lane->holder || lane->in_flight >= LANE_WIDTH ? fk_pause : fk_resume)(ctx);
}

static inline void lane_wake(struct lane *lane, fk_loop *loop)
{
    if (lane->holder)
        fk_task_queue(loop, &lane->holder->wake);
}

#endif
