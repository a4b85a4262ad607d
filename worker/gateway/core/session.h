/*
 * The boundary between the core and a front end such as HTTP.
 *
 * A session is one client's ordered sequence of requests: a connection, or a stream of a
 * multiplexed one (group.h). The front end embeds a struct session, implements its operations, and
 * reports what the client does. It gives each job a response (job.h) and each stream a sink
 * (stream.h).
 *
 * The session keeps the client's commands in order. Requests that are sent to the shared link whole
 * may overlap, since that link keeps their order. Any other request becomes the session's current
 * one, and the session is paused until it has sent everything.
 */
#ifndef WORKER_GATEWAY_CORE_SESSION_H
#define WORKER_GATEWAY_CORE_SESSION_H

#include "worker/gateway/core/principal.h"

#include <sys/queue.h>

/* OPEN <-> MOVING -> MOVED, and either of the first two -> CLOSED. */
enum session_state {
    SESSION_OPEN,
    SESSION_MOVING, /* the worker has tried to move it, and will try again */
    SESSION_MOVED,  /* another worker has it, with the state that session_save() last gave */
    SESSION_CLOSED,
};

struct session;

struct session_ops {
    enum session_state (*state)(const struct session *);

    /* Stops or resumes the reading of requests. None may start during the call. */
    void (*pause)(struct session *, bool paused);

    /* Whether the client keeps up with its output. Call session_wake() when this turns true. */
    bool (*is_writable)(const struct session *);

    /* How many bytes of output the client has yet to take. */
    size_t (*queued_output)(const struct session *);

    /* Has session_wake() called after `delay`, in place of any earlier such call. */
    void (*wake_after)(struct session *, fk_time delay);
};

/* The front end sets `ops` and zeroes the rest. It calls session_wake() after setting a flag. */
struct session {
    const struct session_ops *ops;
    bool hung_up;  /* the client will send no more, and may have left */
    bool draining; /* the worker is leaving, and the session will not move */

    bool paused;
    uint32_t in_flight; /* its commands on the shared link */
    struct request *current;
    LIST_HEAD(, request) requests;
    struct member *member; /* its place in a group, or NULL */
};

/* For the front end. */

/* Has the current request look at the session again, later in this turn. */
void session_wake(struct session *session);

/* Runs the current request's task now, which may free it. A stream can then send a last event. */
void session_wake_now(struct session *session);

/*
 * As a handler's on_save. It appends nothing if no request is under way. If `state` is NULL, it
 * only gets ready, and returns whether it is.
 */
int session_save(struct session *session, fk_buf *state);

/* Detaches the requests, which carry on alone or end. The session may then be freed. */
void session_close(struct session *session, bool has_moved);

/* For jobs and streams. */

/* What the two have in common. They set the first group of fields and zero the rest. */
struct request {
    const struct principal *principal;
    fk_task wake;
    int (*save)(struct request *, fk_buf *state);

    struct session *session; /* NULL once that has ended */
    LIST_ENTRY(request) in_session;
    bool has_moved; /* the session ended by going to another worker */
};

/* `session` is NULL for a job that came from another worker without its client. */
void request_attach(struct request *request, struct session *session);

/* Leaves the session, and cancels the wake-up. The request may then be freed. */
void request_detach(struct request *request);

/* Sets whether later requests must wait for this one, and pauses or resumes the session. */
void request_set_current(struct request *request, bool is_current);

/* The state of the request's session, also after that has ended. */
enum session_state request_session_state(const struct request *request);

static inline fk_loop *request_loop(const struct request *request)
{
    return request->principal->backend->loop;
}

/* Runs the request's task later in this turn. */
static inline void request_wake(struct request *request)
{
    fk_task_queue(request_loop(request), &request->wake);
}

/* How many commands a client may have in flight while the size of their replies is unknown. */
size_t session_initial_window(const fk_loop *loop);

#endif
