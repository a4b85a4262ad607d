#include "worker/gateway/core/window.h"

#include "worker/gateway/core/policy.h"
#include "worker/gateway/redis/blocking_syntax.h"
#include "worker/gateway/redis/cache/cache.h"

#include <errno.h>
#include <sys/param.h>

/*
 * Each round after the first aims at ROUND_BYTES of replies. They may be far larger than the last
 * ones were, so it is also no longer than so many widths of the lane.
 */
enum { ROUND_BYTES = 1024 * 1024, MAX_WIDTHS = 8 };

#define SHORTEST_ROUND_AIM FK_MS(50)

void round_judge_reply(struct job *job, fk_bytes reply)
{
    if (reply.ptr[0] != '-')
        return;

    enum error_kind kind = backend_judge_error(job->principal->backend, reply, job->runs_code);
    if (job->answer.error == ERROR_INVALID && !job->answer.refused)
        job->answer.error = kind;
}

static void add_reply(struct job *job, fk_bytes reply)
{
    char room[SCRIPT_REPLY_LEN];

    if (job->loads_script)
        reply = scripts_restore(job->principal, reply, room);
    answer_add_reply(&job->answer, reply);
}

static void on_reply(void *arg, int err, fk_bytes reply)
{
    struct job *job = arg;

    job->heard |= !err || err == -ENOMEM || job->principal->backend->closed;
    job->round_bytes += err == -ENOMEM ? ROUND_BYTES : reply.len;
    if (err) {
        struct error why;
        backend_explain(job->principal->backend, err, &why);
        /* On a cluster, a dead master fails only the commands of its slots. */
        if (err != -ENOMEM && !job->principal->backend->cluster)
            job_halt(job, &why);
        answer_add_error(&job->answer, &why);
    } else {
        add_reply(job, reply);
        round_judge_reply(job, reply);
    }
    job_count_reply(job);
}

static bool has_each_reply(const struct job *job, fk_resp_item exec_reply)
{
    return exec_reply.kind == FK_RESP_ARRAY && (size_t)exec_reply.number == job->round_size - 2;
}

/* The first failure settles the answer: EXEC's own error would not name the cause. */
static void on_transaction_reply(void *arg, int err, fk_bytes reply)
{
    struct job *job = arg;
    fk_bytes whole = reply;
    fk_resp_item item = fk_resp_next(&reply);
    struct error why;

    if (err) {
        backend_explain(job->principal->backend, err, &why);
        answer_refuse(&job->answer, &why);
    } else if (item.kind == FK_RESP_ERROR) {
        bool opened = job->in_flight < job->round_size;
        error_set(&why,
                  opened ? backend_judge_error(job->principal->backend, whole, false)
                         : ERROR_INVALID,
                  "%s: %.*s",
                  opened ? "EXECABORT the transaction was discarded"
                         : "ERR the commands were sent, but Redis refused MULTI",
                  (int)item.text.len, item.text.ptr);
        answer_refuse(&job->answer, &why);
        backend_mark_stale(job->principal->backend);
    } else if (job->in_flight == 1 && !has_each_reply(job, item)) {
        error_set(&why, ERROR_UNAVAILABLE,
                  "Redis's reply to EXEC could not be read; the commands may have run");
        answer_refuse(&job->answer, &why);
    } else if (job->in_flight == 1) {
        while (reply.len)
            add_reply(job, fk_resp_next_value(&reply));
    }
    job_count_reply(job);
}

static void on_table(void *arg, int err, fk_bytes reply)
{
    struct job *job = arg;
    struct backend *backend = job->principal->backend;
    struct error why;

    (void)reply;
    if (err) {
        backend_explain(backend, err, &why);
        job_halt(job, &why);
    } else if (!backend->table && backend->error.kind) {
        job_halt(job, &backend->error);
    }
    job_count_reply(job);
}

static void note_sending(struct job *job, int err, size_t count)
{
    struct error why;

    if (!err) {
        job_count_sent(job, count);
        return;
    }
    if (err == -ENOMEM)
        error_no_memory(&why);
    else if (job->principal->backend->closed)
        error_set(&why, ERROR_UNAVAILABLE,
                  "the command was not sent, since the server is stopping");
    else
        backend_explain(job->principal->backend, err, &why);
    job_halt(job, &why);
}

static void send_with(struct job *job, fk_redis_frame_fn *done, size_t size, size_t count)
{
    fk_bytes round = fk_slice(fk_buf_bytes(&job->order.entries), 0, size);
    int err = job->principal->tracker
                  ? cache_send(job->principal->tracker, done, job, round, count)
                  : backend_send(job->principal->backend, done, job, round, count);

    if (!err)
        fk_buf_consume(&job->order.entries, size);
    if (!job_has_unsent(job))
        fk_buf_clear(&job->order.entries);
    else
        job->round_began = fk_loop_now(job->principal->backend->loop);
    job->round_size = count;
    job->round_bytes = 0;
    note_sending(job, err, count);
}

void round_send(struct job *job, size_t size, size_t count)
{
    send_with(job, on_reply, size, count);
}

void round_send_kill(struct job *job)
{
    fk_bytes entries = fk_buf_bytes(&job->order.entries);
    fk_bytes command = fk_resp_next_value(&entries);
    int err = backend_kill(job->principal->backend, on_reply, job, command);

    if (!err)
        fk_buf_consume(&job->order.entries, command.len);
    note_sending(job, err, 1);
}

/* Redis gives no table while a script runs, so what ends the script cannot wait for one. */
void round_await_table(struct job *job)
{
    fk_bytes entries = fk_buf_bytes(&job->order.entries);

    if (job->principal->read_only || entries.ptr[0] != '*' || !backend_is_kill(entries)) {
        note_sending(job, backend_await_table(job->principal->backend, on_table, job), 1);
        return;
    }
    if (job->order.path_words)
        order_settle(&job->order, 2);
    round_send_kill(job);
}

/* On a cluster, the node that was asked may not be one that the job needs. */
static void on_markers(void *arg, int err, fk_bytes reply)
{
    struct job *job = arg;
    struct error why;

    (void)reply;
    if (err && !job->principal->backend->cluster) {
        backend_explain(job->principal->backend, err, &why);
        job_halt(job, &why);
    }
    job_count_reply(job);
}

void round_read_markers(struct job *job)
{
    job->has_read_markers = true;
    if (scripts_look_up(job->principal, fk_buf_bytes(&job->order.entries), on_markers, job) == 0)
        job_count_sent(job, 1);
}

static enum route route_script(struct job *job, const struct command *command, fk_bytes args)
{
    if (!job->has_read_markers && scripts_has_unknown_hash(job->principal, command, args))
        return UNKNOWN_SCRIPT;
    scripts_rewrite(job->principal, command, args);
    job->loads_script |= command->script == SCRIPT_LOAD;
    return SHARED_LINK;
}

enum route round_route(struct job *job, fk_bytes entry, fk_bytes *cached, struct error *why)
{
    struct frame frame;
    const struct command *command = policy_check_command(job->principal, entry, &frame, why);

    if (!command)
        return REFUSED;
    if (cached && (*cached = cache_look_up(job->principal->tracker, command, frame)).len)
        return CACHE;
    if (frame.name.len >= strlen("script") && backend_is_kill(entry))
        return KILL;
    job->runs_code |= command->runs_code;
    if (command->script != SCRIPT_NONE)
        return route_script(job, command, frame.args);
    return command->may_block && blocking_is_asked_for(entry) ? OWN_LINK : SHARED_LINK;
}

/* Nothing blocks in a transaction. WAIT would report on the shared link's writes, not the client's.
 */
static enum route route_in_transaction(struct job *job, fk_bytes entry, struct error *why)
{
    enum route route = round_route(job, entry, NULL, why);

    if (route == OWN_LINK && blocking_awaits_writes(entry)) {
        error_set(why, ERROR_INVALID,
                  "ERR WAIT and WAITAOF cannot wait in a transaction: send them after it");
        return REFUSED;
    }
    return route;
}

void round_send_transaction(struct job *job)
{
    struct backend *backend = job->principal->backend;
    fk_bytes rest = fk_buf_bytes(&job->order.entries);
    struct error why;
    size_t count = 2;

    if (!backend->can_transact) {
        error_set(&why, ERROR_FORBIDDEN,
                  "NOPERM the Redis user needs +multi and +exec for a transaction");
        job_halt(job, &why);
        backend_mark_stale(backend);
        return;
    }
    fk_resp_next_value(&rest);
    for (fk_bytes entry = fk_resp_next_value(&rest); rest.len; entry = fk_resp_next_value(&rest)) {
        enum route route = route_in_transaction(job, entry, &why);
        if (route == UNKNOWN_SCRIPT) {
            round_read_markers(job);
            return;
        }
        if (route == REFUSED) {
            job_halt(job, &why);
            return;
        }
        count++;
    }
    if (policy_check_transaction(job->principal, fk_buf_bytes(&job->order.entries), &why))
        send_with(job, on_transaction_reply, fk_buf_len(&job->order.entries), count);
    else
        job_halt(job, &why);
}

/* A round must be answered within --redis-timeout, and a job can move only between rounds. */
static size_t fitting_in_time(const struct job *job)
{
    const struct backend *backend = job->principal->backend;
    fk_time aim = MIN(backend->options.timeout / 10, job->principal->links->grace / 2);
    fk_time each = (fk_loop_now(backend->loop) - job->round_began) / (fk_time)job->round_size;

    return (size_t)(MAX(aim, SHORTEST_ROUND_AIM) / (each + 1));
}

size_t round_limit(const struct job *job)
{
    size_t width = session_width(job->principal->backend->loop);
    if (job->round_size == 0)
        return width;

    size_t fitting = job->round_size * ROUND_BYTES / (job->round_bytes + 1);
    size_t timely = MAX(width, fitting_in_time(job));
    return MAX(1, MIN(MIN(fitting, timely), MAX_WIDTHS * width));
}
