/*
 * What the master needs for running child processes: sets of descriptors, the user to run as, a
 * back-off between restarts, and the text for an exit status.
 */
#ifndef MASTER_PROCESS_PROCESS_H
#define MASTER_PROCESS_PROCESS_H

#include <fyke/clock.h>

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

typedef struct {
    int *fds;
    size_t count;
} fk__fd_set;

/*
 * Raises RLIMIT_NOFILE to its hard limit. It also opens any of 0 to 2 that is closed, so that no
 * client's socket can become the log.
 */
void fk__descriptors_prepare(void);

/* Adds one descriptor, or all that are open, to a set that starts zeroed. Return 0 or -errno. */
int fk__fd_set_add(fk__fd_set *set, int fd);
int fk__fd_set_add_open(fk__fd_set *set);

void fk__fd_set_remove(fk__fd_set *set, int fd);

/* Closes every descriptor that is not in the set. */
void fk__fd_set_close_others(fk__fd_set *set);

/* The user of --user. A zeroed struct means the master's own user. */
typedef struct {
    bool differs; /* from the master's */
    uid_t uid;
    gid_t gid;
    gid_t *groups; /* looked up once, so that no fork waits for NSS; free it */
    int group_count;
} fk__user;

/* Finds a user by name or number. Returns 0, -ENOENT, -EPERM if that takes root, or -ENOMEM. */
int fk__user_find(fk__user *user, const char *name);

/* Gives up this process's privileges for good. Returns 0, or -errno having logged why. */
int fk__user_become(const fk__user *user);

/* An exponential back-off between restarts. A zeroed struct allows a start at once. */
typedef struct {
    fk_time not_before;
    fk_time delay; /* after the next failure */
} fk__backoff;

/* Records a death or a failed start. There is no delay unless the previous failure was recent. */
void fk__backoff_fail(fk__backoff *backoff, fk_time now, fk_time uptime);

/*
 * Whether several processes in a row died within a second of starting, and the current process is
 * less than a second old.
 */
bool fk__backoff_is_crash_loop(const fk__backoff *backoff, fk_time uptime);

enum { FK__EXIT_TEXT_SIZE = 96 };

/* Describes a status from waitpid(), such as "exited with status 1". Returns `text`. */
const char *fk__describe_exit(int status, char text[FK__EXIT_TEXT_SIZE]);

#endif
