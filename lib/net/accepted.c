/* What a server does to all its accepted channels at once. */
#include "lib/net/socket.h"

#define HURRIED_WRITE_TIMEOUT FK_SECONDS(2)

static void visit_accepted(fk_loop *loop, void (*visit)(fk_ctx *head))
{
    for (uint32_t slot = 0; slot < fk__loop_registry_size(loop); slot++) {
        fk_ctx *head = fk__socket_accepted_at(loop, slot);
        if (head)
            visit(head);
    }
}

static void drain(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);

    if (socket->draining || head->channel->closing)
        return;
    socket->draining = true;
    fk_fire_drain(head);
}

void fk__socket_drain_all(fk_loop *loop)
{
    visit_accepted(loop, drain);
}

static void drain_if_staying(fk_ctx *head)
{
    if (fk__socket_of(head)->staying)
        drain(head);
}

void fk__socket_drain_staying(fk_loop *loop)
{
    visit_accepted(loop, drain_if_staying);
}

static void hurry(fk_ctx *head)
{
    if (fk__socket_of(head)->blocked &&
        head->deadline - fk_loop_now(fk_loop_of(head)) > HURRIED_WRITE_TIMEOUT)
        fk_set_deadline(head, HURRIED_WRITE_TIMEOUT);
}

void fk__socket_hurry_all(fk_loop *loop)
{
    visit_accepted(loop, hurry);
}

void fk__socket_abort_all(fk_loop *loop)
{
    visit_accepted(loop, fk_abort);
}
