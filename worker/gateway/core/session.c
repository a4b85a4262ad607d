/* Keeps a session and its requests in step: which request is current, and when reading pauses. */
#include "worker/gateway/core/session.h"

#include <errno.h>
#include <sys/param.h>

/* A client may never read its replies, so each command in flight needs this much spare memory. */
enum { MEMORY_PER_COMMAND = 16 * 1024 * 1024, MAX_INITIAL_WINDOW = 32 };

size_t session_initial_window(const fk_loop *loop)
{
    size_t affordable = fk_loop_spare_memory(loop) / MEMORY_PER_COMMAND;

    return MAX(1, MIN(affordable, MAX_INITIAL_WINDOW));
}

void session_wake(struct session *session)
{
    if (session->current)
        request_wake(session->current);
}

void session_wake_now(struct session *session)
{
    if (session->current)
        session->current->wake.run(session->current->wake.arg);
}

/* A reply comes to the worker that sent the command, so nothing may be in flight. */
int session_save(struct session *session, fk_buf *state)
{
    if (session->in_flight > 0)
        return -EAGAIN;
    return session->current ? session->current->save(session->current, state) : 0;
}

void session_close(struct session *session, bool has_moved)
{
    struct request *request;

    session_wake(session);
    LIST_FOREACH (request, &session->requests, in_session) {
        request->session = NULL;
        request->has_moved = has_moved;
    }
}

void request_attach(struct request *request, struct session *session)
{
    request->session = session;
    if (session)
        LIST_INSERT_HEAD(&session->requests, request, in_session);
}

void request_set_current(struct request *request, bool is_current)
{
    struct session *session = request->session;

    if (!session)
        return;
    if (is_current)
        session->current = request;
    else if (session->current == request)
        session->current = NULL;

    bool paused =
        session->current || (session->in_flight > 0 &&
                             session->in_flight >= session_initial_window(request_loop(request)));
    if (paused != session->paused) {
        session->paused = paused;
        session->ops->pause(session, paused);
    }
}

void request_detach(struct request *request)
{
    request_set_current(request, false);
    if (request->session)
        LIST_REMOVE(request, in_session);
    fk_task_cancel(&request->wake);
}

enum session_state request_session_state(const struct request *request)
{
    if (request->session)
        return request->session->ops->state(request->session);
    return request->has_moved ? SESSION_MOVED : SESSION_CLOSED;
}
