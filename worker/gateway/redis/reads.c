#include "worker/gateway/redis/reads.h"

#include <fyke/resp.h>

#include <errno.h>

struct read_call {
    STAILQ_ENTRY(read_call) among_lost;
    struct reads *reads;
    fk_redis_frame_fn *done;
    void *arg;
    fk_bytes commands; /* kept */
    fk_bytes unanswered;
    size_t replies_due; /* on the shared link */
};

void reads_init(struct reads *reads, const struct node_owner *owner, const char *url)
{
    *reads = (struct reads){ .owner = owner, .url = url };
    STAILQ_INIT(&reads->lost);
}

void reads_close(struct reads *reads)
{
    fk_redis_close(reads->shared);
    fk_redis_close(reads->second);
    reads->shared = reads->second = NULL;
}

static int open_link(const struct reads *reads, fk_redis **link)
{
    fk_redis_options options = { .url = reads->url, .stale_before = &reads->owner->moved_at };

    if (reads->owner->closed)
        return -ECANCELED;
    return *link ? 0 : node_open_link(reads->owner, link, options);
}

static void answer(struct read_call *call, int err, fk_bytes reply)
{
    fk_resp_next_value(&call->unanswered);
    if (call->done)
        call->done(call->arg, err, reply);
    if (call->unanswered.len == 0) {
        fk_drop(&call->commands);
        fk_free(call);
    }
}

static fk_bytes next_command(const struct read_call *call)
{
    fk_bytes commands = call->unanswered;

    return fk_resp_next_value(&commands);
}

static void answer_first_lost(struct reads *reads, int err, fk_bytes reply)
{
    struct read_call *call = STAILQ_FIRST(&reads->lost);

    if (next_command(call).len == call->unanswered.len)
        STAILQ_REMOVE_HEAD(&reads->lost, among_lost);
    answer(call, err, reply);
}

static void on_second_reply(void *arg, int err, fk_bytes reply);

/* After an error, which says that Redis is out of reach, all of them fail. */
static void send_next_lost(struct reads *reads, int err)
{
    if (!err && !STAILQ_EMPTY(&reads->lost)) {
        err = open_link(reads, &reads->second);
        if (!err)
            err = fk_redis_send(reads->second, on_second_reply, reads,
                                next_command(STAILQ_FIRST(&reads->lost)), 1);
    }
    while (err && !STAILQ_EMPTY(&reads->lost))
        answer_first_lost(reads, err == -ETIMEDOUT ? err : -ECONNRESET, FK_LIT(""));
}

static void on_second_reply(void *arg, int err, fk_bytes reply)
{
    bool is_its_own = !err || err == -ECONNRESET || err == -ENOMEM;

    if (is_its_own)
        answer_first_lost(arg, err == -ECONNRESET ? -EMSGSIZE : err, reply);
    send_next_lost(arg, is_its_own ? 0 : err);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct read_call *call = arg;
    struct reads *reads = call->reads;
    bool is_first = STAILQ_EMPTY(&reads->lost);

    call->replies_due--;
    if (err != -ECONNRESET) {
        answer(call, err, reply);
    } else if (call->replies_due == 0) {
        STAILQ_INSERT_TAIL(&reads->lost, call, among_lost);
        if (is_first)
            send_next_lost(reads, 0);
    }
}

int reads_send(struct reads *reads, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
               size_t count)
{
    struct read_call *call = fk_alloc(sizeof *call);
    if (!call)
        return -ENOMEM;

    *call = (struct read_call){ .reads = reads, .done = done, .arg = arg, .replies_due = count };
    int err = fk_keep(&call->commands, commands);
    call->unanswered = call->commands;
    if (!err)
        err = open_link(reads, &reads->shared);
    if (!err)
        err = fk_redis_send(reads->shared, on_reply, call, call->commands, count);
    if (err) {
        fk_drop(&call->commands);
        fk_free(call);
    }
    return err;
}
