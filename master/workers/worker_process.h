/* One worker as the master sees it, from before the fork until it is dead and its queue empty. */
#ifndef MASTER_WORKERS_WORKER_PROCESS_H
#define MASTER_WORKERS_WORKER_PROCESS_H

#include "master/process/reload_state.h"
#include "master/workers/queue.h"
#include "shm/arena.h"
#include "worker/worker.h"

#include <bsd/sys/queue.h>
#include <sys/types.h>

/* The states only advance, and any may go straight to FK__PROCESS_REAPED. */
typedef enum {
    FK__PROCESS_STARTING, /* until its first control message */
    FK__PROCESS_SERVING,
    FK__PROCESS_EXITING, /* it gets no more connections, and exits when it has none */
    FK__PROCESS_REAPED,  /* only its queue is left */
} fk__process_state;

typedef struct fk__worker_process {
    TAILQ_ENTRY(fk__worker_process) link;
    fk_loop *loop;
    int slot;
    pid_t pid;
    uint32_t generation;
    fk__process_state state;
    fk_time ready_at;

    fk_watch control;
    fk__queue queue;
    int arena_fd;
    const fk__arena_header *arena;

    fk__handoff outbox[FK__HANDOFF_BATCH]; /* chosen for it; empty outside a dispatch */
    size_t outbox_count;

    bool available; /* connections may go to it; otherwise those in its queue are taken back */
    int shortage;   /* EMFILE or ENOMEM, while it says that it is full */
    bool is_old;    /* it belongs to another generation than the master */
    bool outdated;  /* it is to be replaced, once a successor is ready */
    bool wants_to_retire; /* it got SIGTERM; unlike `outdated`, this lasts across an exec */
    bool draining;   /* it was told to finish; it may still get connections until it is EXITING */
    fk_time exit_by; /* if it is draining: when it is killed */

    fk_timer watchdog, drain_deadline, abort_deadline;
    fk_time watchdog_timeout;
    bool ping_pending;       /* it has yet to answer the last ping */
    fk_time silence;         /* how long that ping has gone unanswered */
    const char *kill_reason; /* if the master killed it */
} fk__worker_process;

typedef TAILQ_HEAD(fk__worker_list, fk__worker_process) fk__worker_list;

/*
 * Creates a worker's queue, control socket and arena, before the fork. *worker_control is the
 * caller's to close. Returns 0, or -errno as fk__arena_create() does.
 */
int fk__worker_process_new(fk__worker_process **out, fk_loop *loop, size_t memory,
                           int *worker_control);
void fk__worker_process_free(fk__worker_process *worker);

/* Adds the worker's reload record. Returns 0 or -ENOMEM. */
int fk__worker_process_save(const fk__worker_process *worker, fk__reload_state *reload_state);

/* Makes a worker from such a record. Returns 0 or -errno; free *out unless it is NULL. */
int fk__worker_process_restore(fk__worker_process **out, fk_loop *loop, const fk__record *record);

/* After the fork: records the pid, and starts the watchdog unless the timeout is 0. */
void fk__worker_process_attach(fk__worker_process *worker, pid_t pid, fk_time watchdog_timeout);

/* If the queue has stalled, pings the worker and marks it unavailable until it answers. */
void fk__worker_process_check_queue(fk__worker_process *worker);

/* Changes the budget of the worker's pool, and tells it the number of workers. */
void fk__worker_process_set_budget(const fk__worker_process *worker, size_t bytes, int workers);

/* Tells the worker to finish its connections, and any still to come, within `timeout`. */
void fk__worker_process_drain(fk__worker_process *worker, fk_time timeout);

/* Tells a draining worker that no more connections will come, so that it can exit. */
void fk__worker_process_end_input(fk__worker_process *worker);

/*
 * Tells the worker to pass on the connections that workers of `next_config` can restore, to drain
 * the others, and to exit.
 */
void fk__worker_process_retire(fk__worker_process *worker, const fk__worker_config *next_config);

/* If the worker has retired, downloads extend its drain no more. */
void fk__worker_process_refuse_extensions(const fk__worker_process *worker);

/* Sends SIGCONT if the worker is stopped. */
void fk__worker_process_continue(const fk__worker_process *worker);

/* `reason` completes "was killed because", and is not copied. */
void fk__worker_process_kill(fk__worker_process *worker, const char *reason);

/* After waitpid(): releases everything but its queue. */
void fk__worker_process_mark_reaped(fk__worker_process *worker);

/* The worker's open connections, plus those in its queue. */
uint64_t fk__worker_process_load(const fk__worker_process *worker);

#endif
