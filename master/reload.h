/* Reloading the configuration and upgrading the binary. reload.c explains the steps. */
#ifndef MASTER_RELOAD_H
#define MASTER_RELOAD_H

#include <fyke/server.h>

#include <sys/stat.h>

/* The exit status of a trial that passed. It is not 0, which any wrong program might return. */
enum { FK__TRIAL_PASSED = 61 };

/*
 * IDLE -> TRIAL -> (exec) -> COMPANION -> WORKERS -> IDLE. COMPANION is skipped if the running
 * companion stays. A failure returns to IDLE: from TRIAL directly, and later by a second exec.
 */
typedef enum {
    FK__RELOAD_IDLE,
    FK__RELOAD_TRIAL,
    FK__RELOAD_COMPANION, /* waiting for a new companion to get ready */
    FK__RELOAD_WORKERS,   /* replacing the workers */
} fk__reload_step;

/*
 * The master's own variables that cross an exec. A generation is one binary with one reading of its
 * settings: the start is generation 1, and each reload that reaches the exec makes another.
 */
typedef struct {
    uint32_t committed, latest; /* the generation that an undo returns to, and the newest */
    uint32_t last_listener_id;
    int workers_configured, workers; /* the committed --workers, and the count after scaling */
    uid_t user;
    fk_log_format log_format; /* for what a new master logs before it has read its settings */

    /* Signals that have yet to be acted on. */
    int workers_to_add;
    bool reload_wanted;
} fk__persistent_state;

/* The child process that tries the new binary and settings. A zeroed one is not running. */
typedef struct {
    pid_t pid;  /* 0 once it is reaped */
    int output; /* a memfd that is its standard error */
    fk_time deadline;
    struct stat binary; /* the file that is being tried */
    bool timed_out;
    char failure[1024]; /* why it failed, or empty */
} fk__trial;

/* Every start makes the next three calls, in this order. */

/*
 * Before the settings are read: loads the persistent state, if there is one. For an undo, returns
 * the saved copies of the configuration files, to be read in place of those on disk.
 */
fk_bytes fk__reload_load_persistent(fk_master *master);

/*
 * After the settings are read: checks them against the running server's, and records what an undo
 * needs to return to them. Returns 0, or -errno having logged why.
 */
int fk__reload_enter_generation(fk_master *master);

/* Once there is a loop: takes over the old master's children and sockets. Returns 0 or -errno. */
int fk__reload_take_over(fk_master *master);

/* Between turns: takes any step that is due, which may be an exec. Returns when to call again. */
fk_time fk__reload_advance(fk_master *master, fk_time now);

/* In a new master that could not take over: execs the old program. Returns only if that fails. */
void fk__reload_abort(fk_master *master);

void fk__trial_kill(const fk__trial *trial);

/* Handles a status from waitpid(), if `pid` is the trial's. */
void fk__trial_reap(fk__trial *trial, pid_t pid, int status);

#endif
