#include "worker/gateway/core/job.h"

#include "worker/gateway/core/policy.h"
#include "worker/gateway/core/window.h"
#include "worker/gateway/http/saved.h"
#include "worker/gateway/redis/blocking.h"
#include "worker/gateway/redis/cache/cache.h"
#include "worker/gateway/redis/metrics.h"

#include <fyke/worker.h>

#include <errno.h>
#include <sys/param.h>

#define MOVE_POLL FK_MS(10)
#define LONG_PIPELINE FK_SECONDS(1)

/* Room for what other handlers save after the job, so that a large state does not double. */
enum { STATE_MARGIN = 16 * 1024 };

/* Waiting for a round to end, so as to answer from the cache, pays only so often. */
enum { MAX_ROUNDS_CUT_SHORT = 8 };

static fk_bytes next_entry(const struct job *job)
{
    fk_bytes entries = fk_buf_bytes(&job->order.entries);

    return fk_resp_next_value(&entries);
}

static void fail_next(struct job *job, const struct error *why)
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
    fk_counter_add(&gateway_metrics[METRIC_CACHE_HITS], 1);
    answer_next(job, reply);
}

static void free_wait(struct job *job)
{
    if (job->wait) {
        blocking_call_free(job->wait);
        fk_gauge_add(&gateway_metrics[METRIC_BLOCKING], -1);
    }
    job->wait = NULL;
    job->until = 0;
}

static void end_wait(void *arg, const struct error *why, fk_bytes reply)
{
    struct job *job = arg;
    const struct session *session = session_of(job->answer.client);

    /* In a drain, a pipeline's response tells each command's fate. */
    job->heard |= job->principal->backend->closed || (session && session->draining);
    if (job->principal->tracker)
        cache_note_ended(job->principal->tracker, next_entry(job));
    if (why) {
        fail_next(job, why);
        job_halt(job, why);
    } else {
        answer_next(job, reply);
        round_judge_reply(job, reply);
    }
    free_wait(job);
    job_wake(job);
}

static void start_wait(struct job *job)
{
    struct error why;
    struct wait_options options = {
        .command = next_entry(job),
        .until = job->until,
        .owner = job->principal,
        .held = fk_buf_len(&job->order.entries) + fk_buf_len(&job->answer.body),
        .done = end_wait,
        .arg = job,
    };

    job->wait = blocking_call_start(job->principal->links, &options);
    job->began = 0;
    fk_gauge_add(&gateway_metrics[METRIC_BLOCKING], job->wait != NULL);
    if (!job->wait) {
        error_no_memory(&why);
        end_wait(job, &why, FK_LIT(""));
    }
}

/* What a command took for a client that has left would be lost. */
static void review_wait(struct job *job)
{
    const struct session *session = session_of(job->answer.client);
    struct error why;

    if (!session || session->hung_up) {
        error_set(&why, ERROR_INVALID,
                  "the client closed its side, so the command no longer blocks");
        end_wait(job, &why, FK_LIT(""));
    } else if (session->draining) {
        blocking_call_drain(job->wait);
    }
}

/* What does not take the shared link would overtake the client's commands there. */
static bool must_wait_its_turn(const struct job *job)
{
    const struct session *session = session_of(job->answer.client);

    return session && session->in_flight > 0;
}

static bool may_ask_cache(const struct job *job, size_t round_so_far)
{
    return job->principal->tracker &&
           (round_so_far == 0 || job->rounds_cut_short < MAX_ROUNDS_CUT_SHORT);
}

/* A round ends before an entry that takes another route, which keeps the outcomes in order. */
static bool send_commands(struct job *job)
{
    fk_bytes rest = fk_buf_bytes(&job->order.entries);
    size_t limit = round_limit(job);
    enum route route = SHARED_LINK;
    struct error why;
    fk_bytes cached = { 0 };
    size_t count = 0;
    size_t size = 0;

    for (; count < limit && rest.len; count++) {
        fk_bytes entry = fk_resp_next_value(&rest);
        route = round_route(job, entry, may_ask_cache(job, count) ? &cached : NULL, &why);
        if (route != SHARED_LINK)
            break;
        size += entry.len;
    }

    bool goes_on = count > 0 || !must_wait_its_turn(job);
    job->rounds_cut_short += count > 0 && route == CACHE;
    if (count > 0)
        round_send(job, size, count);
    else if (goes_on && route == CACHE)
        answer_from_cache(job, cached);
    else if (goes_on && route == OWN_LINK)
        start_wait(job);
    else if (goes_on && route == KILL)
        round_send_kill(job);
    else if (goes_on && route == UNKNOWN_SCRIPT)
        round_read_markers(job);
    else if (goes_on)
        fail_next(job, &why);
    if (route == CACHE)
        fk_drop(&cached);
    return goes_on;
}

static bool skip_next(struct job *job)
{
    static const struct error
        stopping = { ERROR_UNAVAILABLE, "the command was not sent, since the server is stopping" },
        halted = { ERROR_UNAVAILABLE,
                   "the command was not sent, since an earlier one got no answer" };

    if (must_wait_its_turn(job))
        return false;
    fail_next(job, job->principal->backend->closed ? &stopping : &halted);
    return true;
}

static void settle_empty_body(struct job *job)
{
    struct frame frame = frame_open(fk_buf_bytes(&job->order.entries));
    const struct command *command = command_table_find(job->principal->backend->table, &frame);

    order_settle(&job->order, command ? command->arity : 0);
}

/* Returns false if the job has to wait for the client's earlier commands. */
static bool take_step(struct job *job)
{
    if (job->halted)
        return skip_next(job);
    if (backend_may_reorder(job->principal->backend) && must_wait_its_turn(job))
        return false;
    if (!job->principal->backend->table)
        round_await_table(job);
    else if (job->order.path_words)
        settle_empty_body(job);
    else if (job->order.form == FORM_TRANSACTION)
        round_send_transaction(job);
    else
        return send_commands(job);
    return true;
}

static bool may_go_on(const struct job *job)
{
    const fk_ctx *ctx = fk_ref_get(job->answer.client);

    return job_has_unsent(job) && job->in_flight == 0 && !job->wait &&
           (!ctx || fk_is_writable(ctx));
}

static void advance(struct job *job)
{
    while (may_go_on(job) && take_step(job))
        continue;
    if (job->wait)
        review_wait(job);
    job_take_stock(job);
}

static bool is_between_rounds(const struct job *job)
{
    return job->order.form == FORM_PIPELINE && job_has_unsent(job) && job->in_flight == 0 &&
           !job->wait && !job->halted;
}

/* A short pipeline had better finish here, under the settings that it began with. */
static bool is_ready_to_move(const struct job *job)
{
    fk_time age = fk_loop_now(job->principal->backend->loop) - job->began;

    return is_between_rounds(job) && age >= MIN(LONG_PIPELINE, job->principal->links->grace / 2);
}

/* `command` takes the place of the next entry. */
static void put_state(const struct job *job, fk_buf *state, fk_bytes command, fk_time until)
{
    fk_bytes rest = fk_skip(fk_buf_bytes(&job->order.entries), next_entry(job).len);

    saved_put_head(state, SAVED_JOB, job->principal->token, &job->answer);
    fk_save_number(state, (uint64_t)until);
    fk_buf_reserve(state, command.len + rest.len + STATE_MARGIN);
    fk_buf_put(state, command);
    fk_buf_put(state, rest);
}

/* Only a long pipeline or a job that blocks is worth moving: any other ends soon. */
static int save(void *arg, fk_buf *state)
{
    struct job *job = arg;
    fk_bytes command = next_entry(job);
    fk_time until = job->until;
    int err = job->wait               ? blocking_call_suspend(job->wait, &command, &until)
              : is_ready_to_move(job) ? 0
                                      : -EAGAIN;

    fk_set_deadline(fk_ref_get(job->answer.client), err ? MOVE_POLL : 0);
    if (err)
        return err;
    put_state(job, state, command, until);
    job->saved = true;
    return 0;
}

static bool has_moved(const struct job *job)
{
    const fk_ctx *ctx = fk_ref_get(job->answer.client);

    return ctx ? fk_has_moved(ctx) : job->holder.has_moved;
}

/* Moves a job that has no connection to go with. Returns whether it went. */
static bool hand_over(const struct job *job)
{
    fk_buf state = { 0 };

    if (!fk_worker_is_retiring() || !is_ready_to_move(job) || session_of(job->answer.client))
        return false;
    put_state(job, &state, next_entry(job), job->until);
    bool went = !state.failed && fk_worker_hand_over(fk_buf_bytes(&state)) == 0;
    fk_buf_clear(&state);
    return went;
}

/* Frees a job that goes on in another worker. */
static void forget(struct job *job)
{
    free_wait(job);
    fk_buf_clear(&job->order.entries);
    job->began = 0;
    job_take_stock(job);
}

/* While its client is to move, a job rests between rounds, and looks again every MOVE_POLL. */
static void on_wake(void *arg)
{
    struct job *job = arg;
    fk_ctx *ctx = fk_ref_get(job->answer.client);
    const struct session *session = session_of(job->answer.client);
    bool was_saved = job->saved;

    job->saved = false;
    if ((was_saved && has_moved(job)) || hand_over(job)) {
        forget(job);
        return;
    }
    if (ctx && fk_is_moving(ctx)) {
        fk_set_deadline(ctx, MOVE_POLL);
        if (is_ready_to_move(job) && !was_saved) /* after a failed move it does one more round */
            return;
    } else if (job->wait) {
        wait_resume(job->wait);
    }
    /* Only a write shows whether such a client has left, so that the job can be handed over. */
    if (session && session->hung_up && session->draining && is_between_rounds(job))
        answer_flush(&job->answer);
    advance(job);
}

static bool start(const struct principal *principal, const struct order *order,
                  const struct answer *answer, fk_time until)
{
    struct job *job = fk_alloc(sizeof *job);

    if (!job)
        return false;
    *job = (struct job){
        .principal = principal,
        .order = *order,
        .answer = *answer,
        .holder = { .wake = { .run = on_wake, .arg = job }, .save = save },
        .until = until,
        .began = fk_loop_now(principal->backend->loop),
        .heard = answer->has_outcomes,
    };
    if (principal->is_fenced)
        policy_narrow_flushes(&job->order.entries);
    fk_loop_hold(principal->backend->loop);
    advance(job);
    return true;
}

bool job_start(const struct principal *principal, const struct order *order,
               const struct answer *answer)
{
    return start(principal, order, answer, 0);
}

static void refuse_entries(struct answer *answer, fk_bytes entries, enum error_kind kind,
                           const char *cause)
{
    struct error why;

    error_set(&why, kind, "the command did not run, since %s", cause);
    if (answer->is_list)
        job_log_unsent(entries, cause);
    if (!answer->has_outcomes)
        answer_refuse(answer, &why);
    for (; entries.len && !answer->refused; fk_resp_next_value(&entries))
        answer_add_error(answer, &why);
    answer_finish(answer);
}

void job_restore(const struct principal *principal, struct answer *answer, fk_saved state)
{
    fk_time until = (fk_time)fk_restore_number(&state);
    struct order order = { .form = answer->is_list ? FORM_PIPELINE : FORM_COMMAND };

    if (!principal) {
        refuse_entries(answer, state.rest, ERROR_UNAUTHENTICATED, "the token is no longer valid");
        return;
    }
    fk_buf_put(&order.entries, state.rest);
    if (order.entries.failed || !start(principal, &order, answer, until)) {
        fk_buf_clear(&order.entries);
        refuse_entries(answer, state.rest, ERROR_UNAVAILABLE,
                       "the next worker had no memory for the request");
    }
}
