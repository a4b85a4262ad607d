#include "worker/gateway/redis/cluster/errand.h"

#include "worker/gateway/redis/cluster/endpoint.h"

#include <errno.h>

#define PAUSE FK_MS(10)

/* More redirects in a row than this mean that the nodes do not yet agree. */
enum { MAX_HOPS = 3 };

static void attempt(struct errand *errand, struct node *node, bool asking);

static fk_loop *loop_of(const struct errand *errand)
{
    return errand->topology->owner.loop;
}

static void settle_first(struct errand *errand, int err, fk_bytes reply)
{
    struct part *part = errand->first;

    part->err = err ? err : fk_keep(&part->reply, reply);
    errand->first = part->next;
}

/* Those behind a command with no answer are held back, since it may yet run. */
static void fail(struct errand *errand, int err)
{
    bool may_have_run = err == -ETIMEDOUT || err == -ECONNRESET || err == -ENOMEM || err == -EPERM;

    for (size_t i = 0; errand->first; i++)
        settle_first(errand, may_have_run && i >= errand->carried ? -EAGAIN : err, FK_LIT(""));
    errand->done(errand->arg);
}

static void resume(void *arg)
{
    struct errand *errand = arg;

    errand->hops = 0;
    attempt(errand, NULL, false);
}

static void accept_reply(struct errand *errand, fk_bytes reply)
{
    if (errand->framed && !errand->first->members) {
        fk_resp_next(&reply);
        for (size_t i = 0; i < errand->carried; i++)
            settle_first(errand, 0, fk_resp_next_value(&reply));
    } else {
        settle_first(errand, 0, reply);
    }
    errand->bare = false;
    if (errand->first)
        errand_start(errand, NULL);
    else
        errand->done(errand->arg);
}

static void follow(struct errand *errand, enum redirect redirect, int slot, const char *url)
{
    struct topology *topology = errand->topology;
    struct node *node = redirect == REDIRECT_LATER ? NULL : topology_node_at(topology, url);

    if (node)
        errand->slot = slot;
    if (node && redirect == REDIRECT_MOVED)
        topology_move(topology, slot, node);

    if (fk_loop_now(loop_of(errand)) >= errand->deadline)
        fail(errand, -EBUSY);
    else if (node && errand->hops++ < MAX_HOPS)
        attempt(errand, node, redirect == REDIRECT_ASK);
    else
        fk_timer_start(loop_of(errand), &errand->pause, PAUSE);
}

/* Redis has answered with an error at the top level, so no transaction has run. */
static void weigh(struct errand *errand, fk_bytes objection)
{
    char url[NODE_URL_SIZE];
    int slot = NO_SLOT;
    enum redirect redirect = endpoint_redirect(objection, errand->node->url, &slot, url);
    bool is_own_transaction = errand->framed && !errand->first->members;

    if (errand->first->runs_code && !errand->framed && slot != NO_SLOT && slot != errand->slot)
        redirect = REDIRECT_NONE;

    if (redirect == REDIRECT_DOWN) {
        topology_mark_stale(errand->topology);
        fail(errand, -EHOSTDOWN);
    } else if (is_own_transaction && errand->carried > 1 && redirect != REDIRECT_MOVED) {
        errand->one_at_a_time = true;
        attempt(errand, NULL, false);
    } else if (redirect != REDIRECT_NONE) {
        follow(errand, redirect, slot, url);
    } else if (is_own_transaction) {
        errand->bare = true; /* a full Redis queues nothing, but still runs what only reads */
        attempt(errand, NULL, false);
    } else {
        accept_reply(errand, objection);
    }
}

/* What was never sent can go elsewhere, if the map has come to name another node. */
static void recover(struct errand *errand)
{
    int err = errand->err;

    errand->err = 0;
    if (err == -EPERM)
        *errand->can_transact = false;
    if (err == -ENOTCONN && !errand->is_pinned && errand->hops++ < MAX_HOPS &&
        topology_find(errand->topology, errand->slot) != errand->node)
        attempt(errand, NULL, false);
    else
        fail(errand, err);
}

static void note_reply(struct errand *errand, int err, fk_bytes reply)
{
    bool is_asking = errand->replies_due > (errand->framed ? errand->framed : 1);

    if (errand->err || is_asking)
        return;
    if (err)
        errand->err = err;
    else if (reply.ptr[0] == '-' && errand->replies_due == errand->framed)
        errand->err = -EPERM;
    else if (reply.ptr[0] == '-' && errand->objection.len == 0)
        errand->err = fk_keep(&errand->objection, reply);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct errand *errand = arg;

    note_reply(errand, err, reply);
    if (--errand->replies_due > 0)
        return;

    fk_bytes objection = errand->objection;
    errand->objection = FK_LIT("");
    if (errand->err)
        recover(errand);
    else if (objection.len)
        weigh(errand, objection);
    else
        accept_reply(errand, reply);
    fk_drop(&objection);
}

static void put_parts(struct errand *errand, fk_buf *out)
{
    const struct part *part = errand->first;
    size_t members = part->members;
    bool may_frame = *errand->can_transact && !errand->bare && !members;
    bool takes_all = may_frame && !errand->one_at_a_time && part->next;
    bool frames = takes_all || (may_frame && part->runs_code);

    errand->carried = 0;
    if (frames)
        fk_buf_put(out, FK_LIT("*1\r\n$5\r\nMULTI\r\n"));
    do {
        fk_buf_put(out, part->command);
        fk_buf_put(out, part->key);
        errand->carried++;
        part = part->next;
    } while (takes_all && part);
    if (frames)
        fk_buf_put(out, FK_LIT("*1\r\n$4\r\nEXEC\r\n"));
    errand->framed = frames ? errand->carried + 2 : members;
}

static void attempt(struct errand *errand, struct node *node, bool asking)
{
    fk_buf out = { 0 };

    if (asking)
        fk_buf_put(&out, FK_LIT("*1\r\n$6\r\nASKING\r\n"));
    put_parts(errand, &out);
    errand->replies_due = asking + (errand->framed ? errand->framed : 1);
    errand->node = node ? node : topology_find(errand->topology, errand->slot);

    int err = out.failed ? -ENOMEM : errand->node ? 0 : -EHOSTDOWN;
    if (!err)
        err = node_send(errand->node, on_reply, errand, fk_buf_bytes(&out), errand->replies_due);
    fk_buf_clear(&out);
    if (err)
        fail(errand, err == -ENOMEM ? -ENOBUFS : err);
}

void errand_start(struct errand *errand, struct node *node)
{
    errand->deadline = fk_time_after(fk_loop_now(loop_of(errand)), errand->topology->owner.timeout);
    errand->pause = (fk_timer){ .run = resume, .arg = errand };
    errand->hops = 0;
    errand->is_pinned = node != NULL;
    attempt(errand, node, false);
}

void errand_cancel(struct errand *errand)
{
    if (!fk_timer_is_pending(&errand->pause))
        return;
    fk_timer_cancel(loop_of(errand), &errand->pause);
    fail(errand, -ECANCELED);
}
