/*
 * A member is one worker as the master sees it, from before the fork until its queue is empty after
 * its death.
 */
#ifndef MASTER_WORKERS_MEMBER_H
#define MASTER_WORKERS_MEMBER_H

#include "master/estate/estate.h"
#include "master/workers/queue.h"
#include "shm/arena.h"
#include "worker/worker.h"

#include <bsd/sys/queue.h>
#include <sys/types.h>

typedef enum {
    FK__STARTING,
    FK__SERVING,
    FK__DISMISSED, /* it gets no more connections, and exits when it has none */
    FK__DEAD,      /* reaped */
} fk__member_state;

typedef struct fk__member {
    TAILQ_ENTRY(fk__member) link;
    fk_loop *loop;
    int slot;
    pid_t pid;
    uint32_t generation;
    fk__member_state state;
    fk_time ready_at;

    fk_watch control;
    fk__queue queue;
    int arena_fd;
    const fk__arena_header *arena;

    fk__handoff outbox[FK__HANDOFF_BATCH]; /* chosen for it; empty outside a dispatch */
    size_t outbox_count;

    bool available; /* connections may go to it; otherwise those in its queue are taken back */
    int shortage;   /* EMFILE or ENOMEM, while it says that it is full */
    bool former;    /* it is of another generation than the master */
    bool outdated;  /* it is to make way for a successor, once that is ready */
    bool wants_to_retire;
    bool draining;
    fk_time exit_by; /* if it is draining */

    fk_timer watchdog, drain_deadline;
    fk_time watchdog_timeout;
    bool probed;            /* it owes an answer */
    fk_time silence;        /* for how long it has owed it */
    const char *why_killed; /* if it was the master's doing */
} fk__member;

typedef TAILQ_HEAD(fk__members, fk__member) fk__members;

/*
 * Makes all that a worker needs, for a fork to follow. *worker_control is the caller's to close.
 * Returns 0, or -errno as fk__arena_create() does.
 */
int fk__member_new(fk__member **out, fk_loop *loop, size_t memory, int *worker_control);
void fk__member_free(fk__member *member);

/* Adds its record. Returns 0 or -ENOMEM. */
int fk__member_save(const fk__member *member, fk__estate *estate);

/* Makes a member from such a record. Returns 0 or -errno; *out, unless NULL, is to be freed. */
int fk__member_restore(fk__member **out, fk_loop *loop, const fk__record *record);

/* Starts to watch over the process. A timeout of 0 is no watchdog. */
void fk__member_attach(fk__member *member, pid_t pid, fk_time watchdog_timeout);

/* Sets a worker whose queue has stalled aside, until it answers. */
void fk__member_check_queue(fk__member *member);

/* Gives its pool another budget. */
void fk__member_set_budget(const fk__member *member, size_t bytes);

/* Has it finish its connections, and those still to come, within `timeout`. */
void fk__member_drain(fk__member *member, fk_time timeout);

/* Tells a draining worker that no more will come. */
void fk__member_dismiss(fk__member *member);

/* Dismisses it, and has it pass on the connections that fit `heirs`. It drains the others. */
void fk__member_retire(fk__member *member, const fk__worker_config *heirs);

/* `why` completes "was killed because", and is not copied. */
void fk__member_kill(fk__member *member, const char *why);

/* Once it is reaped. */
void fk__member_bury(fk__member *member);

/* How many connections it has, or has waiting. */
uint64_t fk__member_load(const fk__member *member);

#endif
