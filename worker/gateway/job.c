#include "worker/gateway/job.h"

#include "worker/gateway/scripts.h"

#include <errno.h>

/* Nothing is known of the first round's replies. Later rounds aim at ROUND_BYTES of them. */
enum { FIRST_ROUND = 32, LONGEST_ROUND = 256, ROUND_BYTES = 1024 * 1024 };

struct job {
    const struct grant *grant;
    struct order order; /* its entries are consumed as they are sent */
    struct answer answer;
    fk_task wake;
    size_t in_flight;
    size_t round_size; /* the last round's commands, and the bytes of their replies */
    size_t round_bytes;
    bool heard;  /* Redis has answered some command */
    bool halted; /* a command got no answer, so the rest are not sent */
    bool loads_script;
};

static bool has_unsent(const struct job *job)
{
    return fk_buf_len(&job->order.entries) > 0;
}

/* The client's lane, or NULL if it has left. */
static struct lane *lane_of(const struct job *job)
{
    fk_ctx *ctx = fk_ref_get(job->answer.client);

    return ctx ? fk_state(ctx) : NULL;
}

static void count_sent(struct job *job, size_t count)
{
    struct lane *lane = lane_of(job);

    job->in_flight += count;
    if (lane)
        lane->in_flight += count;
}

static void wake(struct job *job)
{
    fk_task_queue(job->grant->backend->loop, &job->wake);
}

void lane_wake(struct lane *lane)
{
    if (lane->sending)
        wake(lane->sending);
}

/* Brings the lane up to date with the job, and ends a job that is done. */
static void take_stock(struct job *job)
{
    fk_ctx *ctx = fk_ref_get(job->answer.client);

    if (ctx) {
        struct lane *lane = fk_state(ctx);
        if (has_unsent(job))
            lane->sending = job;
        else if (lane->sending == job)
            lane->sending = NULL;
        (lane->sending || lane->in_flight >= FIRST_ROUND ? fk_pause : fk_resume)(ctx);
    }
    if (has_unsent(job) || job->in_flight > 0)
        return;
    fk_task_cancel(&job->wake);
    fk_buf_clear(&job->order.entries);
    answer_finish(&job->answer);
    fk_free(job);
}

static void count_reply(struct job *job)
{
    struct lane *lane = lane_of(job);

    if (lane && --lane->in_flight == 0)
        lane_wake(lane);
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
    job->round_bytes += err ? ROUND_BYTES : reply.len;
    if (err) {
        struct refusal why;
        backend_explain(job->grant->backend, err, &why);
        if (err != -ENOMEM)
            halt(job, &why);
        answer_add_error(&job->answer, &why);
    } else {
        add_reply(job, reply);
    }
    count_reply(job);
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
    int err = backend_send(job->grant->backend, done, job, round, count);

    if (!err)
        fk_buf_consume(&job->order.entries, size);
    if (!has_unsent(job))
        fk_buf_clear(&job->order.entries);
    job->round_size = count;
    job->round_bytes = 0;
    note_sending(job, err, count);
}

/* Admits an entry for the shared link, and readies it for sending. */
static bool admit(struct job *job, fk_bytes entry, struct refusal *why)
{
    struct frame frame;
    const struct command *command = grant_admit(job->grant, entry, &frame, why);

    if (!command)
        return false;
    if (job->order.form != FORM_TRANSACTION && rules_would_block(command, frame.args))
        return refuse(why, 501, "ERR blocking commands are not supported");
    if (command->script != SCRIPT_NONE)
        scripts_translate(job->grant->scripts, command->script, frame.args);
    job->loads_script |= command->script == SCRIPT_LOAD;
    return true;
}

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
        if (!admit(job, entry, &why)) {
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
        return FIRST_ROUND;

    size_t fitting = job->round_size * ROUND_BYTES / (job->round_bytes + 1);
    return fitting < 1 ? 1 : fitting > LONGEST_ROUND ? LONGEST_ROUND : fitting;
}

/* Answers the next entry here. Returns false if it must wait for the client's earlier commands. */
static bool fail_next(struct job *job, const struct refusal *why)
{
    const struct lane *lane = lane_of(job);
    fk_bytes rest = fk_buf_bytes(&job->order.entries);

    if (lane && lane->in_flight > 0)
        return false;
    fk_buf_consume(&job->order.entries, fk_resp_next_value(&rest).len);
    answer_add_error(&job->answer, why);
    return true;
}

/* A round ends before an entry that is refused, which keeps the outcomes in order. */
static bool send_commands(struct job *job)
{
    fk_bytes rest = fk_buf_bytes(&job->order.entries);
    size_t limit = round_limit(job);
    struct refusal why;
    size_t count = 0;
    size_t size = 0;

    for (; count < limit && rest.len; count++) {
        fk_bytes entry = fk_resp_next_value(&rest);
        if (!admit(job, entry, &why))
            break;
        size += entry.len;
    }
    if (count == 0)
        return fail_next(job, &why);
    send_round(job, on_reply, size, count);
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

    if (job->halted) {
        struct refusal why;
        refuse(&why, 503, "the command was not sent, since an earlier one got no answer");
        return fail_next(job, &why);
    }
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

    return has_unsent(job) && job->in_flight == 0 && (!ctx || fk_is_writable(ctx));
}

static void advance(void *arg)
{
    struct job *job = arg;

    while (may_go_on(job) && take_step(job))
        continue;
    take_stock(job);
}

bool job_start(const struct grant *grant, const struct order *order, const struct answer *answer)
{
    struct job *job = fk_alloc(sizeof *job);

    if (!job)
        return false;
    *job = (struct job){
        .grant = grant, .order = *order, .answer = *answer, .wake = { .run = advance, .arg = job }
    };
    advance(job);
    return true;
}
