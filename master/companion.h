/*
 * The companion: one more program that the master runs and restarts, such as the private Redis. It
 * starts before the workers and stops after them, and its output goes to the log.
 */
#ifndef MASTER_COMPANION_H
#define MASTER_COMPANION_H

#include "lib/base/log_line.h"
#include "master/process/process.h"
#include "master/process/reload_state.h"

#include <fyke/loop.h>
#include <fyke/server.h>

/* A line of the companion's output that has not ended yet. */
typedef struct {
    size_t len;
    char text[FK__LOG_MAX_MESSAGE / 5 * 4]; /* the rest of a log message is for the name */
} fk__output_line;

/* A zeroed struct means no companion, and counts as both ready and stopped. */
typedef struct {
    fk_companion config;
    const fk__user *user;
    const char *variable_prefix; /* the server's; it gets no such variable */
    fk_loop *loop;               /* set it before the companion starts or is inherited */
    fk_watch output; /* the pipe from its standard output and error; `ready` is NULL while closed */
    fk__output_line line;
    char name[64];
    char *identity;     /* folder and argv, matched after a reload; free it */
    pid_t pid;          /* 0 while it is not running */
    fk_time started_at; /* its latest start */
    fk_time monitor_at; /* when its monitor is next called */
    fk_time kill_at;    /* set once it is asked to stop */
    fk__backoff backoff;
    bool failed; /* it has died or failed to start at least once */
} fk__companion;

/* Returns 0 or -ENOMEM. */
int fk__companion_init(fk__companion *companion, const fk_companion *config, const fk__user *user,
                       const char *variable_prefix);

/* Adds a reload record if the companion is running. Returns 0 or -ENOMEM. */
int fk__companion_save(const fk__companion *companion, fk__reload_state *reload_state);

/*
 * Takes over the record's process: as `configured` if it has the same identity, or else as `old`.
 * Returns 0 or -errno.
 */
int fk__companion_restore(fk__companion *configured, fk__companion *old, const fk__record *record);

/* Starts the companion, or monitors it if it runs. Returns when to call again, or FK_NEVER. */
fk_time fk__companion_keep_running(fk__companion *companion, fk_time now);

/*
 * For the first start only. Returns 0 if the companion is ready, -EAGAIN if not yet, or -ESRCH if
 * it died or timed out, having logged why.
 */
int fk__companion_check_ready(fk__companion *companion, fk_time now);

/*
 * Sends SIGTERM, then SIGKILL after the stop timeout. `urgent` cuts the timeout to a second.
 * Returns when to call again.
 */
fk_time fk__companion_stop(fk__companion *companion, fk_time now, bool urgent);

/* Handles a status from waitpid(), if `pid` is the companion's. */
void fk__companion_reap(fk__companion *companion, pid_t pid, int status, fk_time now);

#endif
