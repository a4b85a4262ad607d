/* The workers. Each has a numbered seat, which is filled again when it dies or is outdated. */
#ifndef MASTER_CREW_H
#define MASTER_CREW_H

#include "master/child.h"
#include "master/spawn.h"

typedef struct {
    fk__member *holder;
    fk__member *successor; /* starting; it becomes the holder when it is ready */
    fk__backoff backoff;
} fk__seat;

typedef struct {
    fk_loop *loop;
    fk__blueprint *blueprint;
    fk__members members; /* those that have left their seats too */
    fk__seat *seats;
    int seat_count;
    unsigned failures; /* deaths and failed starts so far */
} fk__crew;

/* Returns 0 or -ENOMEM. A zeroed crew may be freed too. */
int fk__crew_init(fk__crew *crew, fk_loop *loop, fk__blueprint *blueprint);
void fk__crew_free(fk__crew *crew);

/* Starts and replaces workers, between turns. Returns when it next has to, or FK_NEVER. */
fk_time fk__crew_fill_seats(fk__crew *crew);

/* Whether every seat has a worker that has started. */
bool fk__crew_is_complete(const fk__crew *crew);

/* Takes the news of a child's end, if it was a worker. */
void fk__crew_reap(fk__crew *crew, pid_t pid, int status);

/* Frees the dead, once their queues are empty. */
void fk__crew_sweep(fk__crew *crew);

#endif
