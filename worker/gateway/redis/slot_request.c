/*
 * If a slot's commands were simply pipelined, one could be redirected and the next one run. So
 * several are wrapped in MULTI and EXEC, which a node runs or rejects whole. If it rejects them for
 * anything but MOVED, they go one at a time. A script is wrapped even alone, so that no error that
 * it returns is taken for a redirect.
 */
#include "worker/gateway/redis/slot_request.h"

#include <errno.h>

#define RETRY_DELAY FK_MS(10)

/* More redirects in a row than this mean that the nodes do not yet agree. */
enum { MAX_REDIRECTS = 3 };

static void attempt(struct slot_request *request, struct node *node, bool asking);

/* Whether the attempt has a MULTI and an EXEC that are not the client's. */
static bool is_wrapped(const struct slot_request *request)
{
    return request->transaction_size && !request->first->transaction_size;
}

static void complete_first(struct slot_request *request, int err, fk_bytes reply)
{
    struct fragment *fragment = request->first;

    fragment->err = err ? err : fk_keep(&fragment->reply, reply);
    request->first = fragment->next;
}

/* An unanswered fragment may still run, so the fragments after it are not sent. */
static void fail(struct slot_request *request, int err)
{
    bool may_have_run = err == -ETIMEDOUT || err == -ECONNRESET || err == -ENOMEM ||
                        err == -EPERM || err == -EBADMSG;

    for (size_t i = 0; request->first; i++)
        complete_first(request, may_have_run && i >= request->fragments_sent ? -EAGAIN : err,
                       FK_LIT(""));
    request->done(request->arg);
}

static void retry(void *arg)
{
    struct slot_request *request = arg;

    request->redirects = 0;
    attempt(request, NULL, false);
}

static void accept_reply(struct slot_request *request, fk_bytes reply)
{
    if (is_wrapped(request)) {
        fk_resp_item header = fk_resp_next(&reply);
        if (header.kind != FK_RESP_ARRAY || header.number != (int64_t)request->fragments_sent) {
            fail(request, -EBADMSG);
            return;
        }
        for (size_t i = 0; i < request->fragments_sent; i++)
            complete_first(request, 0, fk_resp_next_value(&reply));
    } else {
        complete_first(request, 0, reply);
    }
    request->first_goes_unwrapped = false;
    if (request->first)
        slot_request_start(request, NULL);
    else
        request->done(request->arg);
}

static void follow_redirect(struct slot_request *request, enum redirect redirect, int slot,
                            const char *url)
{
    struct slot_map *map = request->map;
    struct node *node = redirect == REDIRECT_LATER ? NULL : slot_map_node_at(map, url);

    if (node)
        request->slot = slot;
    if (node && redirect == REDIRECT_MOVED)
        slot_map_move(map, slot, node);

    if (fk_loop_now(request->map->loop) >= request->deadline)
        fail(request, -EBUSY);
    else if (node && request->redirects++ < MAX_REDIRECTS)
        attempt(request, node, redirect == REDIRECT_ASK);
    else
        fk_timer_start(request->map->loop, &request->retry, RETRY_DELAY);
}

/* Redis has answered with an error at the top level, so no transaction has run. */
static void on_error_reply(struct slot_request *request, fk_bytes error_reply)
{
    char url[NODE_URL_SIZE];
    int slot = NO_SLOT;
    enum redirect redirect = cluster_read_redirect(error_reply, request->node->url, &slot, url);

    /* Without MULTI, a script's error can look like a redirect. A real one names this slot. */
    if (request->first->runs_code && !request->transaction_size && slot != NO_SLOT &&
        slot != request->slot)
        redirect = REDIRECT_NONE;

    if (redirect == REDIRECT_DOWN) {
        slot_map_mark_stale(request->map);
        fail(request, -EHOSTDOWN);
    } else if (is_wrapped(request) && request->fragments_sent > 1 && redirect != REDIRECT_MOVED) {
        request->one_at_a_time = true;
        attempt(request, NULL, false);
    } else if (redirect != REDIRECT_NONE) {
        follow_redirect(request, redirect, slot, url);
    } else if (is_wrapped(request)) {
        /* Out of memory, Redis queues no command in a transaction, but still runs reads. */
        request->first_goes_unwrapped = true;
        attempt(request, NULL, false);
    } else {
        accept_reply(request, error_reply);
    }
}

/* What was never sent can go elsewhere, if the map has come to name another node. */
static void on_failure(struct slot_request *request)
{
    int err = request->err;

    request->err = 0;
    if (err == -EPERM)
        *request->map->topology->can_transact = false;
    if (err == -ENOTCONN && !request->is_pinned && request->redirects++ < MAX_REDIRECTS &&
        slot_map_find(request->map, request->slot) != request->node)
        attempt(request, NULL, false);
    else
        fail(request, err);
}

/* The reply to ASKING is ignored. An error for MULTI itself means that the user may not send it. */
static void record_error(struct slot_request *request, int err, fk_bytes reply)
{
    bool is_asking =
        request->replies_due > (request->transaction_size ? request->transaction_size : 1);

    if (request->err || is_asking)
        return;
    if (err)
        request->err = err;
    else if (reply.ptr[0] == '-' && request->replies_due == request->transaction_size)
        request->err = -EPERM;
    else if (reply.ptr[0] == '-' && request->error_reply.len == 0)
        request->err = fk_keep(&request->error_reply, reply);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct slot_request *request = arg;

    record_error(request, err, reply);
    if (--request->replies_due > 0)
        return;

    fk_bytes error_reply = request->error_reply;
    request->error_reply = FK_LIT("");
    if (request->err)
        on_failure(request);
    else if (error_reply.len)
        on_error_reply(request, error_reply);
    else
        accept_reply(request, reply);
    fk_drop(&error_reply);
}

static void put_fragments(struct slot_request *request, fk_buf *out)
{
    const struct fragment *fragment = request->first;
    size_t transaction_size = fragment->transaction_size;
    bool may_wrap = *request->map->topology->can_transact && !request->first_goes_unwrapped &&
                    !transaction_size;
    bool takes_all = may_wrap && !request->one_at_a_time && fragment->next;
    bool wraps = takes_all || (may_wrap && fragment->runs_code);

    request->fragments_sent = 0;
    if (wraps)
        fk_buf_put(out, FK_LIT("*1\r\n$5\r\nMULTI\r\n"));
    do {
        fk_buf_put(out, fragment->command);
        fk_buf_put(out, fragment->key);
        request->fragments_sent++;
        fragment = fragment->next;
    } while (takes_all && fragment);
    if (wraps)
        fk_buf_put(out, FK_LIT("*1\r\n$4\r\nEXEC\r\n"));
    request->transaction_size = wraps ? request->fragments_sent + 2 : transaction_size;
}

static void attempt(struct slot_request *request, struct node *node, bool asking)
{
    fk_buf out = { 0 };

    if (asking)
        fk_buf_put(&out, FK_LIT("*1\r\n$6\r\nASKING\r\n"));
    put_fragments(request, &out);
    request->replies_due = asking + (request->transaction_size ? request->transaction_size : 1);
    request->node = node ? node : slot_map_find(request->map, request->slot);

    int err = out.failed ? -ENOMEM : request->node ? 0 : -EHOSTDOWN;
    if (!err)
        err = node_send(request->node, on_reply, request, fk_buf_bytes(&out), request->replies_due);
    fk_buf_clear(&out);
    if (err)
        fail(request, err == -ENOMEM ? -ENOBUFS : err);
}

void slot_request_start(struct slot_request *request, struct node *node)
{
    request->deadline = fk_time_after(fk_loop_now(request->map->loop),
                                      request->map->topology->group.links->timeout);
    request->retry = (fk_timer){ .run = retry, .arg = request };
    request->redirects = 0;
    request->is_pinned = node != NULL;
    attempt(request, node, false);
}

void slot_request_cancel(struct slot_request *request)
{
    if (!fk_timer_is_pending(&request->retry))
        return;
    fk_timer_cancel(request->map->loop, &request->retry);
    fail(request, -ECANCELED);
}
