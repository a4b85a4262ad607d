/*
 * The state of a client's handler, which keeps that client's commands in order. A request that
 * cannot hand all its work to the shared link at once holds the lane: until it lets go, no further
 * request is read.
 */
#ifndef WORKER_GATEWAY_CORE_SESSION_H
#define WORKER_GATEWAY_CORE_SESSION_H

#include <fyke/buf.h>
#include <fyke/handler.h>

/*
 * How many commands a client may have in flight while nothing is known of their replies. It is
 * fewer when memory is short, since the client may never read them.
 */
static inline size_t session_width(const fk_loop *loop)
{
    size_t affordable = fk_loop_spare_memory(loop) / (16 * 1024 * 1024);

    return affordable < 1 ? 1 : affordable > 32 ? 32 : affordable;
}

/* The part of a job or a stream that can hold a lane. */
struct holder {
    fk_task wake;                          /* queued whenever the lane or its client changes */
    int (*save)(void *arg, fk_buf *state); /* as a handler's on_save, given the task's `arg` */
    bool has_moved; /* set when the lane ends, if its client went to another worker */
};

struct session {
    struct holder *holder;
    uint32_t in_flight; /* commands on the shared link */
    bool hung_up;       /* the client has closed its side */
    bool draining;
};

/* The client's lane, or NULL if the client has left. */
static inline struct session *session_of(fk_ref client)
{
    fk_ctx *ctx = fk_ref_get(client);

    return ctx ? fk_state(ctx) : NULL;
}

/* Has the lane held, or no longer held, by this holder, and reading paused or resumed to match. */
static inline void session_hold(fk_ref client, struct holder *holder, bool holds)
{
    fk_ctx *ctx = fk_ref_get(client);
    struct session *session = ctx ? fk_state(ctx) : NULL;

    if (!session)
        return;
    if (holds)
        session->holder = holder;
    else if (session->holder == holder)
        session->holder = NULL;
    bool is_full = session->in_flight > 0 && session->in_flight >= session_width(client.loop);
    (session->holder || is_full ? fk_pause : fk_resume)(ctx);
}

static inline void session_wake(struct session *session, fk_loop *loop)
{
    if (session->holder)
        fk_task_queue(loop, &session->holder->wake);
}

#endif
