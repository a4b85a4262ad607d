/*
 * The crew is all the workers. Each has a seat, its number, which is filled again when it dies or
 * is outdated.
 */
#ifndef MASTER_WORKERS_CREW_H
#define MASTER_WORKERS_CREW_H

#include "master/process/child.h"
#include "master/workers/spawn.h"

typedef struct {
    fk__member *holder;
    fk__member *successor; /* starting; it becomes the holder when it is ready */
    fk__backoff backoff;
} fk__worker_slot;

typedef struct {
    fk_loop *loop;
    fk__blueprint *blueprint;
    fk__members members; /* those that have left their seats too */
    fk__peer_table peer_table;
    fk__worker_slot slots[FK__MAX_WORKERS];
    int slot_count;         /* workers beyond it stay until fk__crew_resize() */
    bool unbalanced;        /* connections are to be spread, once every seat is filled */
    unsigned failures;      /* deaths and failed starts so far */
    unsigned failed_starts; /* of this generation's workers */
} fk__crew;

/* A zeroed crew may be freed too. */
void fk__crew_init(fk__crew *crew, fk_loop *loop, fk__blueprint *blueprint, int slot_count);
void fk__crew_free(fk__crew *crew);

/* Across an exec. Return 0 or -errno. */
int fk__crew_save(const fk__crew *crew, fk__estate *estate);
int fk__crew_restore(fk__crew *crew, const fk__estate *estate);

/* Has the workers of other generations replaced, one at a time. */
void fk__crew_renew(fk__crew *crew);

/* Whether every seat has a worker of this generation, and whether any other is still alive. */
bool fk__crew_is_renewed(const fk__crew *crew);
bool fk__crew_has_former_workers(const fk__crew *crew);

/* Goes to the number of workers in the settings, and shares the memory out among them. */
void fk__crew_resize(fk__crew *crew);

/* Starts and replaces workers, between turns. Returns when it next has to, or FK_NEVER. */
fk_time fk__crew_fill_slots(fk__crew *crew);

/* Whether every seat has a worker that has started. */
bool fk__crew_is_complete(const fk__crew *crew);

/* Whether a worker whose seat is gone is still alive. */
bool fk__crew_has_extras(const fk__crew *crew);

/* Takes the news of a child's end, if it was a worker. */
void fk__crew_reap(fk__crew *crew, pid_t pid, int status);

/* Frees the dead, once their queues are empty. */
void fk__crew_sweep(fk__crew *crew);

#endif
