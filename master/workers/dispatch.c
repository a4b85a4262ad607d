/* Moving connections into the workers' queues, and out of those that nobody reads. */
#include "master/workers/dispatch.h"

#include "lib/ipc/control.h"
#include "master/settings/settings.h"
#include "master/workers/policy.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Left free by a take-back, so that the worker which will serve it can be started. */
enum { SPARE_DESCRIPTORS = 6 };

/* With more in the master, connections that have come back wait in their queues. */
enum { MAX_WAITING = 4 * FK__HANDOFF_BATCH };

static int reserve(fk__dispatcher *dispatcher, size_t more)
{
    size_t needed = dispatcher->count + more;
    if (needed <= dispatcher->capacity)
        return 0;
    fk__handoff *waiting = reallocarray(dispatcher->waiting, 2 * needed, sizeof *waiting);
    if (!waiting)
        return -ENOMEM;
    dispatcher->waiting = waiting;
    dispatcher->capacity = 2 * needed;
    return 0;
}

int fk__dispatch_add(fk__dispatcher *dispatcher, fk__handoff handoff)
{
    int err = reserve(dispatcher, 1);
    if (!err)
        dispatcher->waiting[dispatcher->count++] = handoff;
    return err;
}

int fk__dispatch_take(fk__dispatcher *dispatcher, uint32_t listener)
{
    for (size_t i = 0; i < dispatcher->count; i++) {
        fk__handoff *handoff = &dispatcher->waiting[i];
        if (handoff->listener != listener || handoff->state_size > 0)
            continue;
        int fd = handoff->fd;
        memmove(handoff, handoff + 1, (--dispatcher->count - i) * sizeof *handoff);
        return fd;
    }
    return -ENOENT;
}

static size_t collect(fk__dispatcher *dispatcher, fk__queue *queue,
                      size_t (*take)(fk__queue *, fk__handoff *, size_t))
{
    size_t room = fk__free_descriptors(SPARE_DESCRIPTORS + 2 * FK__HANDOFF_BATCH);
    if (room <= SPARE_DESCRIPTORS || reserve(dispatcher, FK__HANDOFF_BATCH) < 0)
        return 0;

    size_t taken =
        take(queue, dispatcher->waiting + dispatcher->count, howmany(room - SPARE_DESCRIPTORS, 2));
    dispatcher->count += taken;
    return taken;
}

static size_t take_back(fk__dispatcher *dispatcher, fk__queue *queue)
{
    return fk__queue_has_unread(queue) ? collect(dispatcher, queue, fk__queue_take_back) : 0;
}

static size_t take_returns(fk__dispatcher *dispatcher, fk__queue *queue)
{
    bool wanted = queue->returned && dispatcher->count < MAX_WAITING;
    return wanted ? collect(dispatcher, queue, fk__queue_take_returns) : 0;
}

static size_t fill_outboxes(fk__dispatcher *dispatcher, fk__members *members, int policy)
{
    size_t count = dispatcher->count;
    dispatcher->count = 0;
    for (size_t i = 0; i < count; i++) {
        fk__handoff handoff = dispatcher->waiting[i];
        fk__member *member = fk__policy_choose(policy, members, &handoff);
        if (member)
            member->outbox[member->outbox_count++] = handoff;
        else
            dispatcher->waiting[dispatcher->count++] = handoff;
    }
    return count - dispatcher->count;
}

/* What does not go returns to the room that it left. */
static void send_outbox(fk__dispatcher *dispatcher, fk__member *member)
{
    size_t sent = fk__queue_send(&member->queue, member->outbox, member->outbox_count);
    while (sent < member->outbox_count)
        dispatcher->waiting[dispatcher->count++] = member->outbox[sent++];
    member->outbox_count = 0;
}

/* Each round empties a queue, fills one or sends a connection, so the rounds end. */
void fk__dispatch(fk__dispatcher *dispatcher, fk__members *members, int policy)
{
    fk__member *member;
    size_t moved;
    do {
        moved = 0;
        TAILQ_FOREACH (member, members, link) {
            fk__member_check_queue(member);
            if (!member->available)
                moved += take_back(dispatcher, &member->queue);
            moved += take_returns(dispatcher, &member->queue);
        }
        moved += fill_outboxes(dispatcher, members, policy);
        TAILQ_FOREACH (member, members, link)
            if (member->outbox_count > 0)
                send_outbox(dispatcher, member);
    } while (moved > 0);
}

static bool is_staying(const fk__member *member)
{
    return member->state == FK__SERVING && !member->draining;
}

/* Only the master can tell whose a source is, so with that policy every connection comes back. */
void fk__dispatch_rebalance(fk__members *members, int policy)
{
    fk__member *member;
    uint64_t total = 0, workers = 0;
    TAILQ_FOREACH (member, members, link) {
        if (is_staying(member)) {
            total += fk__member_load(member);
            workers++;
        }
    }

    uint64_t share = workers && policy != FK__SOURCE_HASH ? howmany(total, workers) : 0;
    TAILQ_FOREACH (member, members, link) {
        uint64_t load = is_staying(member) ? fk__member_load(member) : 0;
        if (load > share)
            fk__control_send(member->control.fd,
                             (fk__control){ .type = FK__CONTROL_SHED, .count = load - share });
    }
}

bool fk__dispatch_is_done(const fk__dispatcher *dispatcher, const fk__members *members)
{
    const fk__member *member;
    TAILQ_FOREACH (member, members, link)
        if (!fk__queue_is_empty(&member->queue))
            return false;
    return dispatcher->count == 0;
}

static size_t close_waiting(fk__dispatcher *dispatcher)
{
    size_t count = dispatcher->count;
    while (dispatcher->count > 0)
        fk__handoff_close(&dispatcher->waiting[--dispatcher->count]);
    return count;
}

void fk__dispatch_abandon(fk__dispatcher *dispatcher, fk__members *members)
{
    size_t closed = close_waiting(dispatcher);
    fk__member *member;
    TAILQ_FOREACH (member, members, link) {
        fk__queue_hang_up(&member->queue);
        while (take_back(dispatcher, &member->queue) + take_returns(dispatcher, &member->queue) > 0)
            closed += close_waiting(dispatcher);
    }
    if (closed > 0)
        fk_log(FK_LOG_WARN, "connections closed before a worker took them: %zu", closed);
    free(dispatcher->waiting);
    *dispatcher = (fk__dispatcher){ 0 };
}
