/* The program that runs beside the workers. A zeroed one is absent: ready, and stopped. */
#ifndef MASTER_COMPANION_H
#define MASTER_COMPANION_H

#include "master/estate/estate.h"
#include "master/process/child.h"
#include "master/process/relay.h"
#include "master/process/user.h"

#include <fyke/server.h>

typedef struct {
    fk_companion config;
    const fk__user *user;
    fk_loop *loop; /* set it before the companion starts or is inherited */
    fk__relay output;
    char name[64];
    char *command;      /* its folder and arguments, by which an heir knows it; free it */
    pid_t pid;          /* 0 while it is not running */
    fk_time started_at; /* its latest start */
    fk_time kill_at;    /* set once it is asked to stop */
    fk__backoff backoff;
    bool failed; /* it has died, or could not be started */
} fk__companion;

/* Returns 0 or -ENOMEM. */
int fk__companion_init(fk__companion *companion, const fk_companion *config, const fk__user *user);

/* Adds a record if it runs. Returns 0 or -ENOMEM. */
int fk__companion_save(const fk__companion *companion, fk__estate *estate);

/* Makes the record's process `wanted` if it is the same, or else `former`. Returns 0 or -errno. */
int fk__companion_restore(fk__companion *wanted, fk__companion *former, const fk__record *record);

/* Starts it unless it runs. Returns when to call again, or FK_NEVER. */
fk_time fk__companion_keep_running(fk__companion *companion, fk_time now);

/* Returns 0 if it is ready, -EAGAIN, or -ESRCH if it never will be, having said why. */
int fk__companion_poll(fk__companion *companion, fk_time now);

/* Sends TERM, and KILL when time is up, which `hurry` cuts short. Returns when to call again. */
fk_time fk__companion_stop(fk__companion *companion, fk_time now, bool hurry);

/* Takes the news of a child's end, if it was the companion. */
void fk__companion_reap(fk__companion *companion, pid_t pid, int status, fk_time now);

#endif
