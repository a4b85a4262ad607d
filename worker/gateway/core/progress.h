/* A job's state, and the account that it keeps with its client's lane. */
#ifndef WORKER_GATEWAY_CORE_PROGRESS_H
#define WORKER_GATEWAY_CORE_PROGRESS_H

#include "worker/gateway/core/principal.h"
#include "worker/gateway/core/session.h"
#include "worker/gateway/http/request.h"

struct job {
    const struct principal *principal;
    struct order order; /* its entries are consumed as they are sent */
    struct answer answer;
    struct holder holder;
    struct blocking_call *wait; /* for the next entry, which is consumed when it ends */
    fk_time until;              /* when that entry's timeout ends, if another worker began it */
    fk_time began; /* 0 once it has blocked, since that time is the client's own choice */
    size_t in_flight;
    size_t round_size; /* the last round's commands, and the bytes of their replies */
    size_t round_bytes;
    fk_time round_began;
    int rounds_cut_short;
    bool heard;  /* Redis has answered some command */
    bool halted; /* a command got no answer, so the rest are not sent */
    bool loads_script;
    bool has_read_markers;
    bool runs_code;
    bool saved; /* since it last woke, so another worker may have it */
};

static inline bool job_has_unsent(const struct job *job)
{
    return fk_buf_len(&job->order.entries) > 0;
}

/* Has the job take its next steps, later in this turn. */
void job_wake(struct job *job);

void job_count_sent(struct job *job, size_t count);

/* After a round's last reply this takes stock, so the job may be gone. */
void job_count_reply(struct job *job);

/* Brings the lane up to date with the job, and frees a job that is done. */
void job_take_stock(struct job *job);

/* Fails the whole request if no command has run, and otherwise those that are not yet sent. */
void job_halt(struct job *job, const struct error *why);

/* For when no client may read it: logs that these entries of a pipeline will not be sent. */
void job_log_unsent(fk_bytes entries, const char *cause);

#endif
