#include "worker/gateway/job.h"

#include "worker/gateway/cache/cache.h"
#include "worker/gateway/commands/blocking.h"
#include "worker/gateway/commands/scripts.h"
#include "worker/gateway/lane.h"
#include "worker/gateway/links/wait.h"
#include "worker/gateway/meters/meters.h"
#include "worker/gateway/protocol/saved.h"

#include <errno.h>

/* Each round after the first aims at ROUND_BYTES of replies. */
enum { LONGEST_ROUND = 256, ROUND_BYTES = 1024 * 1024 };

/* Waiting for a round to end, so as to answer from the cache, pays only so often. */
enum { MAX_ROUNDS_CUT_SHORT = 8 };

struct job {
    const struct grant *grant;
    struct order order; /* its entries are consumed as they are sent */
    struct answer answer;
    struct holder holder;
    struct wait *wait; /* for the next entry, which is consumed when it ends */
    fk_time until;     /* when that entry's timeout ends, if another worker began it */
    fk_time began;     /* 0 once it has blocked, since that time is the client's own choice */
    size_t in_flight;
    size_t round_size; /* the last round's commands, and the bytes of their replies */
    size_t round_bytes;
    int rounds_cut_short;
    bool heard;  /* Redis has answered some command */
    bool halted; /* a command got no answer, so the rest are not sent */
    bool loads_script;
};

static bool has_unsent(const struct job *job)
{
    return fk_buf_len(&job->order.entries) > 0;
}

static void count_sent(struct job *job, size_t count)
{
    struct lane *lane = lane_of(job->answer.client);

    job->in_flight += count;
    if (lane)
        lane->in_flight += (uint32_t)count;
}

static void wake(struct job *job)
{
    fk_task_queue(job->grant->backend->loop, &job->holder.wake);
}

static void note_duration(const struct job *job)
{
    fk_time now = fk_loop_now(job->grant->backend->loop);

    if (job->began)
        fk_histogram_add(&meters[METER_DURATION], (uint64_t)(now - job->began) / 1000);
}

/* Brings the lane up to date with the job, and ends a job that is done. */
static void take_stock(struct job *job)
{
    /* A cluster keeps commands in order only within a round. */
    bool unordered = job->in_flight > 0 && job->grant->backend->cluster;

    lane_hold(job->answer.client, &job->holder, has_unsent(job) || unordered);
    if (has_unsent(job) || job->in_flight > 0)
        return;
    fk_task_cancel(&job->holder.wake);
    fk_buf_clear(&job->order.entries);
    note_duration(job);
    answer_finish(&job->answer);
    fk_free(job);
}

static void count_reply(struct job *job)
{
    struct lane *lane = lane_of(job->answer.client);

    if (lane && --lane->in_flight == 0)
        lane_wake(lane, job->grant->backend->loop);
    if (--job->in_flight > 0)
        return;
    if (has_unsent(job))
        wake(job);
    take_stock(job);
}

/* Fails the whole request if no command has run, and otherwise those that are not yet sent. */
static void halt(struct job *job, const struct refusal *why)
{
    job->halted = true;
    if (!job->heard && answer_refuse(&job->answer, why))
        fk_buf_clear(&job->order.entries);
}

static void add_reply(struct job *job, fk_bytes reply)
{
    char room[SCRIPT_REPLY_LEN];

    if (job->loads_script)
        reply = scripts_restore(job->grant->scripts, reply, room);
    answer_add_reply(&job->answer, reply);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct job *job = arg;

    job->heard |= !err || err == -ENOMEM;
    job->round_bytes += err == -ENOMEM ? ROUND_BYTES : reply.len;
    if (err) {
        struct refusal why;
        backend_explain(job->grant->backend, err, &why);
        /* On a cluster, a dead master fails only the commands of its slots. */
        if (err != -ENOMEM && !job->grant->backend->cluster)
            halt(job, &why);
        answer_add_error(&job->answer, &why);
    } else {
        add_reply(job, reply);
    }
    count_reply(job);
}

static bool has_each_reply(const struct job *job, fk_resp_item exec_reply)
{
    return exec_reply.kind == FK_RESP_ARRAY && (size_t)exec_reply.number == job->round_size - 2;
}

/* The first failure settles the answer: EXEC's own error would not name the cause. */
static void on_transaction_reply(void *arg, int err, fk_bytes reply)
{
    struct job *job = arg;
    fk_resp_item item = fk_resp_next(&reply);
    struct refusal why;

    if (err) {
        backend_explain(job->grant->backend, err, &why);
        answer_refuse(&job->answer, &why);
    } else if (item.kind == FK_RESP_ERROR) {
        bool opened = job->in_flight < job->round_size;
        refuse(&why, 400, "%s: %.*s",
               opened ? "EXECABORT the transaction was discarded"
                      : "ERR the commands were sent, but Redis refused MULTI",
               (int)item.text.len, item.text.ptr);
        answer_refuse(&job->answer, &why);
        backend_doubt(job->grant->backend);
    } else if (job->in_flight == 1 && !has_each_reply(job, item)) {
        refuse(&why, 503, "Redis's reply to EXEC could not be read; the commands may have run");
        answer_refuse(&job->answer, &why);
    } else if (job->in_flight == 1) {
        while (reply.len)
            add_reply(job, fk_resp_next_value(&reply));
    }
    count_reply(job);
}

static void on_table(void *arg, int err, fk_bytes reply)
{
    struct job *job = arg;
    struct backend *backend = job->grant->backend;
    struct refusal why;

    (void)reply;
    if (err) {
        backend_explain(backend, err, &why);
        halt(job, &why);
    } else if (!backend->table && backend->obstacle.status) {
        halt(job, &backend->obstacle);
    }
    count_reply(job);
}

static void note_sending(struct job *job, int err, size_t count)
{
    struct refusal why;

    if (!err) {
        count_sent(job, count);
        return;
    }
    if (err == -ENOMEM)
        refuse_for_memory(&why);
    else
        backend_explain(job->grant->backend, err, &why);
    halt(job, &why);
}

static void send_round(struct job *job, fk_redis_frame_fn *done, size_t size, size_t count)
{
    fk_bytes round = fk_slice(fk_buf_bytes(&job->order.entries), 0, size);
    int err = job->grant->tracker ? cache_send(job->grant->tracker, done, job, round, count)
                                  : backend_send(job->grant->backend, done, job, round, count);

    if (!err)
        fk_buf_consume(&job->order.entries, size);
    if (!has_unsent(job))
        fk_buf_clear(&job->order.entries);
    job->round_size = count;
    job->round_bytes = 0;
    note_sending(job, err, count);
}

enum route { REFUSED, SHARED_LINK, OWN_LINK, CACHE };

/* Also readies the entry for sending. Unless `cached` is NULL, it may receive the reply, kept. */
static enum route route_of(struct job *job, fk_bytes entry, fk_bytes *cached, struct refusal *why)
{
    struct frame frame;
    const struct command *command = grant_admit(job->grant, entry, &frame, why);

    if (!command)
        return REFUSED;
    if (cached && (*cached = cache_look_up(job->grant->tracker, command, frame)).len)
        return CACHE;
    if (command->script != SCRIPT_NONE)
        scripts_translate(job->grant->scripts, command->script, frame.args);
    job->loads_script |= command->script == SCRIPT_LOAD;
    return command->kind == COMMAND_BLOCKING && blocking_is_asked_for(entry) ? OWN_LINK
                                                                             : SHARED_LINK;
}

/* Nothing blocks in a transaction. */
static void send_transaction(struct job *job)
{
    struct backend *backend = job->grant->backend;
    fk_bytes rest = fk_buf_bytes(&job->order.entries);
    struct refusal why;
    size_t count = 2;

    if (!backend->can_transact) {
        refuse(&why, 403, "NOPERM the Redis user needs +multi and +exec for a transaction");
        halt(job, &why);
        backend_doubt(backend);
        return;
    }
    fk_resp_next_value(&rest);
    for (fk_bytes entry = fk_resp_next_value(&rest); rest.len; entry = fk_resp_next_value(&rest)) {
        if (route_of(job, entry, NULL, &why) == REFUSED) {
            halt(job, &why);
            return;
        }
        count++;
    }
    send_round(job, on_transaction_reply, fk_buf_len(&job->order.entries), count);
}

static size_t round_limit(const struct job *job)
{
    if (job->round_size == 0)
        return lane_width(job->grant->backend->loop);

    size_t fitting = job->round_size * ROUND_BYTES / (job->round_bytes + 1);
    return fitting < 1 ? 1 : fitting > LONGEST_ROUND ? LONGEST_ROUND : fitting;
}

static fk_bytes next_entry(const struct job *job)
{
    fk_bytes entries = fk_buf_bytes(&job->order.entries);

    return fk_resp_next_value(&entries);
}

static void fail_next(struct job *job, const struct refusal *why)
{
    fk_buf_consume(&job->order.entries, next_entry(job).len);
    answer_add_error(&job->answer, why);
}

static void answer_next(struct job *job, fk_bytes reply)
{
    fk_buf_consume(&job->order.entries, next_entry(job).len);
    job->heard = true;
    answer_add_reply(&job->answer, reply);
}

static void answer_from_cache(struct job *job, fk_bytes reply)
{
    fk_counter_add(&meters[METER_CACHE_HITS], 1);
    answer_next(job, reply);
}

static void end_wait(void *arg, const struct refusal *why, fk_bytes reply)
{
    struct job *job = arg;

    if (job->grant->tracker)
        cache_note_ended(job->grant->tracker, next_entry(job));
    if (why) {
        fail_next(job, why);
        halt(job, why);
    } else {
        answer_next(job, reply);
    }
    if (job->wait) {
        wait_free(job->wait);
        fk_gauge_add(&meters[METER_BLOCKING], -1);
    }
    job->wait = NULL;
    job->until = 0;
    wake(job);
}

static void start_wait(struct job *job)
{
    struct refusal why;

    job->wait = wait_start(job->grant->links, next_entry(job), job->until, end_wait, job);
    job->began = 0;
    fk_gauge_add(&meters[METER_BLOCKING], job->wait != NULL);
    if (!job->wait) {
        refuse_for_memory(&why);
        end_wait(job, &why, FK_LIT(""));
    }
}

/* What a command took for a client that has left would be lost. */
static void review_wait(struct job *job)
{
    const struct lane *lane = lane_of(job->answer.client);
    struct refusal why;

    if (!lane || lane->hung_up) {
        refuse(&why, 400, "the client closed its side, so the command no longer blocks");
        end_wait(job, &why, FK_LIT(""));
    } else if (lane->draining) {
        wait_wind_down(job->wait);
    }
}

/* What does not take the shared link would overtake the client's commands there. */
static bool must_wait_its_turn(const struct job *job)
{
    const struct lane *lane = lane_of(job->answer.client);

    return lane && lane->in_flight > 0;
}

static bool may_ask_cache(const struct job *job, size_t round_so_far)
{
    return job->grant->tracker &&
           (round_so_far == 0 || job->rounds_cut_short < MAX_ROUNDS_CUT_SHORT);
}

/* A round ends before an entry that takes another route, which keeps the outcomes in order. */
static bool send_commands(struct job *job)
{
    fk_bytes rest = fk_buf_bytes(&job->order.entries);
    size_t limit = round_limit(job);
    enum route route = SHARED_LINK;
    struct refusal why;
    fk_bytes cached = { 0 };
    size_t count = 0;
    size_t size = 0;

    for (; count < limit && rest.len; count++) {
        fk_bytes entry = fk_resp_next_value(&rest);
        route = route_of(job, entry, may_ask_cache(job, count) ? &cached : NULL, &why);
        if (route != SHARED_LINK)
            break;
        size += entry.len;
    }

    bool goes_on = count > 0 || !must_wait_its_turn(job);
    job->rounds_cut_short += count > 0 && route == CACHE;
    if (count > 0)
        send_round(job, on_reply, size, count);
    else if (goes_on && route == CACHE)
        answer_from_cache(job, cached);
    else if (goes_on && route == OWN_LINK)
        start_wait(job);
    else if (goes_on)
        fail_next(job, &why);
    if (route == CACHE)
        fk_drop(&cached);
    return goes_on;
}

static bool skip_next(struct job *job)
{
    struct refusal why;

    if (must_wait_its_turn(job))
        return false;
    refuse(&why, 503, "the command was not sent, since an earlier one got no answer");
    fail_next(job, &why);
    return true;
}

static void settle_empty_body(struct job *job)
{
    struct frame frame = frame_open(fk_buf_bytes(&job->order.entries));
    const struct command *command = table_find(job->grant->backend->table, &frame);

    order_settle(&job->order, command ? command->arity : 0);
}

/* Returns false if the job has to wait for the client's earlier commands. */
static bool take_step(struct job *job)
{
    struct backend *backend = job->grant->backend;

    if (job->halted)
        return skip_next(job);
    if (!backend->table)
        note_sending(job, backend_await_table(backend, on_table, job), 1);
    else if (job->order.path_words)
        settle_empty_body(job);
    else if (job->order.form == FORM_TRANSACTION)
        send_transaction(job);
    else
        return send_commands(job);
    return true;
}

static bool may_go_on(const struct job *job)
{
    const fk_ctx *ctx = fk_ref_get(job->answer.client);

    return has_unsent(job) && job->in_flight == 0 && !job->wait && (!ctx || fk_is_writable(ctx));
}

static void advance(void *arg)
{
    struct job *job = arg;

    while (may_go_on(job) && take_step(job))
        continue;
    if (job->wait)
        review_wait(job);
    take_stock(job);
}

/* Only a job that blocks is worth moving: any other ends soon. */
static int save(void *arg, fk_buf *state)
{
    const struct job *job = arg;
    fk_bytes command;
    fk_time until;
    int err = job->wait ? wait_suspend(job->wait, &command, &until) : -EAGAIN;

    if (err)
        return err;
    saved_put_head(state, SAVED_JOB, job->grant->token, &job->answer);
    fk_save_number(state, (uint64_t)until);
    fk_buf_put(state, command);
    fk_buf_put(state, fk_skip(fk_buf_bytes(&job->order.entries), next_entry(job).len));
    return 0;
}

static bool start(const struct grant *grant, const struct order *order, const struct answer *answer,
                  fk_time until)
{
    struct job *job = fk_alloc(sizeof *job);

    if (!job)
        return false;
    *job = (struct job){
        .grant = grant,
        .order = *order,
        .answer = *answer,
        .holder = { .wake = { .run = advance, .arg = job }, .save = save },
        .until = until,
        .began = fk_loop_now(grant->backend->loop),
        .heard = answer->has_outcomes,
    };
    advance(job);
    return true;
}

bool job_start(const struct grant *grant, const struct order *order, const struct answer *answer)
{
    return start(grant, order, answer, 0);
}

bool job_restore(const struct grant *grant, const struct answer *answer, fk_saved state)
{
    fk_time until = (fk_time)fk_restore_number(&state);
    struct order order = { .form = answer->is_list ? FORM_PIPELINE : FORM_COMMAND };

    fk_buf_put(&order.entries, state.rest);
    if (!order.entries.failed && start(grant, &order, answer, until))
        return true;
    fk_buf_clear(&order.entries);
    return false;
}
