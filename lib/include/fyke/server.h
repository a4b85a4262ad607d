/* A whole server: a master process that accepts connections, and workers that serve them. */
#ifndef FYKE_SERVER_H
#define FYKE_SERVER_H

#include <fyke/application.h>
#include <fyke/log.h>

#include <stdio.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Reads the options and serves until TERM or INT. Call it once, before starting any thread, with
 * main()'s own arguments. The process title hides them and the variables from ps, but argv and
 * what getenv() returns stay valid; main()'s third parameter does not. Returns in the master alone,
 * with an exit status: 0, 1 for a failure or 2 for a usage error, having said why.
 *
 * If argv[1] is status, health, top, reload, scale or stop, it acts on a running server of the same
 * `name` instead, and calls no hook. Nor does it for one of the server's own `commands`. If it is
 * check, that stands for --check.
 */
int fk_serve(int argc, char **argv, const fk_server *server);

/*
 * The addresses to listen on, UDP's too, those of the main listener first, or NULL past the last.
 * From on_bound on, a port that was given as 0 is the real one.
 */
const fk_address *fk_master_address(const fk_master *master, size_t index);

/* That of --admin, which is the last of those; or NULL. */
const fk_address *fk_master_admin_address(const fk_master *master);

/* Whether the TCP addresses of the main listener speak TLS. */
bool fk_master_has_tls(const fk_master *master);

/* How many workers there are, and the budget of each one's pool, until scaling changes them. */
int fk_master_worker_count(const fk_master *master);
size_t fk_master_worker_memory(const fk_master *master);

/* The RAM, or the limit of the process's cgroup if that is less. */
size_t fk_master_machine_memory(const fk_master *master);

/* How long connections get to finish, once their worker is told to go. */
fk_time fk_master_drain_timeout(const fk_master *master);

/*
 * Whether this process only tries the settings, for --check or before a reload. It runs every hook
 * except on_ready, and one worker that gets no connection. It has its own shared regions and starts
 * no companion. A server may be running meanwhile, so the hooks must change nothing that it uses.
 */
bool fk_master_is_trial(const fk_master *master);

/*
 * Whether it is the trial of --check. A user is waiting for the result, so hooks may run slow
 * checks.
 */
bool fk_master_is_check(const fk_master *master);

/*
 * Whether this is a running server's master, with settings that have been tried. New connections
 * wait until the hooks return, so leave slow checks to the trial.
 */
bool fk_master_is_reloading(const fk_master *master);

/*
 * In on_configure or on_bound: adds a line to what the `status` command shows, such as where the
 * data is. Leave secrets out. Returns 0, or -ENOMEM having logged it.
 */
int fk_master_add_note(fk_master *master, const char *label, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Whether --user makes workers and the companion another user; if so, stores which. */
bool fk_master_user(const fk_master *master, uid_t *uid, gid_t *gid);

/*
 * A reload closes every descriptor above 2, except those that on_configure or on_bound gave to the
 * master under a name. One of these is closed when a reload does not ask for it again. A trial gets
 * duplicates. The first call returns 0, -EEXIST or -errno; the second the descriptor or -ENOENT.
 */
int fk_master_keep_descriptor(fk_master *master, const char *name, int fd);
int fk_master_kept_descriptor(fk_master *master, const char *name);

/*
 * In on_configure or on_bound: call it before reading the file at *path, which may be NULL. When a
 * failed reload is undone, it points *path at the file that these settings had, even if that has
 * been replaced or deleted since.
 */
void fk_master_hold_file(fk_master *master, const char **path);

/*
 * In on_configure or on_bound: maps memory that all workers share. It starts zeroed, and outlives
 * workers and reloads for as long as each configuration asks for the same name and size. A reload
 * may map it elsewhere, and a worker may die at any instruction: keep no pointer or lock in it.
 * Returns 0, or -errno having logged why.
 */
int fk_master_shared_region(fk_master *master, const char *name, size_t size, void **out);

/*
 * A program that the server needs, such as its database. It starts before the workers, is started
 * again if it dies, and gets TERM once they are gone or if the master is killed. It has a process
 * group of its own and no descriptor of ours; its output is logged. It inherits the signals that
 * the server ignores, such as SIGPIPE and SIGUSR1. It runs on through a reload that asks for the
 * same `argv` and `folder`. It gets no variable that starts with FYKE_ or with the server's
 * `variable_prefix`.
 */
typedef struct {
    const char *const *argv; /* ends with NULL, and is not copied; argv[0] is sought in PATH */
    const char *name;        /* in the log; argv[0] by default */
    const char *folder;      /* where it runs, entered before --user applies; may be NULL */

    /* Polled in the master until the first true, so it must not block. NULL is always ready. */
    bool (*is_ready)(void *arg);
    void *arg;

    /* The level for a line of its output, whose start it may skip. NULL is FK_LOG_INFO for all. */
    fk_log_level (*triage)(const char **line);

    fk_time start_timeout; /* not ready by then, the server fails to start; 0 is 10 minutes */
    fk_time stop_timeout;  /* from TERM to KILL; 0 is 60 s */

    /* If not NULL, a reload compares this instead of `folder`, whose path may then change. */
    const char *folder_id;

    /* It locks its folder, so a reload keeps it even if `argv` changes, until it next starts. */
    bool one_per_folder;

    /* May be NULL. Writes its standard input, before each start: the place for secrets. */
    void (*put_input)(FILE *input, void *arg);

    /*
     * May be NULL. Called in the master while the companion runs, so it must not block. Returns the
     * time until its next call.
     */
    fk_time (*monitor)(void *arg);

    uint64_t reserved_[4];
} fk_companion;

/* In on_configure or on_bound. Returns 0, -EINVAL without a program, or -EEXIST for a second. */
int fk_master_add_companion(fk_master *master, const fk_companion *companion);

#ifdef __cplusplus
}
#endif

#endif
