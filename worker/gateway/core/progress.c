#include "worker/gateway/core/progress.h"

#include "worker/gateway/redis/metrics.h"

#include <fyke/log.h>
#include <fyke/resp.h>

void job_count_sent(struct job *job, size_t count)
{
    struct session *session = session_of(job->answer.client);

    job->in_flight += count;
    if (session)
        session->in_flight += (uint32_t)count;
}

void job_wake(struct job *job)
{
    fk_task_queue(job->principal->backend->loop, &job->holder.wake);
}

static void note_duration(const struct job *job)
{
    fk_time now = fk_loop_now(job->principal->backend->loop);

    if (job->began)
        fk_histogram_add(&gateway_metrics[METRIC_DURATION], (uint64_t)(now - job->began) / 1000);
}

void job_take_stock(struct job *job)
{
    /* A cluster keeps commands in order only within a round. */
    bool unordered = job->in_flight > 0 && job->principal->backend->cluster;

    session_hold(job->answer.client, &job->holder, job_has_unsent(job) || unordered);
    if (job_has_unsent(job) || job->in_flight > 0)
        return;
    fk_task_cancel(&job->holder.wake);
    fk_buf_clear(&job->order.entries);
    note_duration(job);
    answer_finish(&job->answer);
    fk_loop_release(job->principal->backend->loop);
    fk_free(job);
}

void job_count_reply(struct job *job)
{
    struct session *session = session_of(job->answer.client);

    if (session && --session->in_flight == 0)
        session_wake(session, job->principal->backend->loop);
    if (--job->in_flight > 0)
        return;
    if (job_has_unsent(job))
        job_wake(job);
    job_take_stock(job);
}

void job_log_unsent(fk_bytes entries, const char *cause)
{
    size_t count = 0;

    for (; entries.len; count++)
        fk_resp_next_value(&entries);
    fk_log(FK_LOG_WARN, "%zu commands of a pipeline were not sent: %s", count, cause);
}

/* A client's own error, such as leaving while a command blocks, is not the operator's concern. */
static void log_halt(const struct job *job, const struct error *why)
{
    const struct session *session = session_of(job->answer.client);

    if (job->halted || job->order.form != FORM_PIPELINE || !job_has_unsent(job))
        return;
    if (job->principal->backend->closed)
        job_log_unsent(fk_buf_bytes(&job->order.entries), "--drain-timeout ran out");
    else if ((!session || session->hung_up) && why->kind >= ERROR_UNAVAILABLE)
        job_log_unsent(fk_buf_bytes(&job->order.entries), why->text);
}

void job_halt(struct job *job, const struct error *why)
{
    log_halt(job, why);
    job->halted = true;
    if (!job->heard && answer_refuse(&job->answer, why))
        fk_buf_clear(&job->order.entries);
}
