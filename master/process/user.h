/* The user that workers and the companion run as. */
#ifndef MASTER_PROCESS_USER_H
#define MASTER_PROCESS_USER_H

#include <stdbool.h>
#include <sys/types.h>

/* A zeroed one is the master's own. */
typedef struct {
    bool differs;
    uid_t uid;
    gid_t gid;
    gid_t *groups; /* looked up once, so that a fork waits for no directory service; free it */
    int group_count;
} fk__user;

/* Finds a user by name or number. Returns 0, -ENOENT, -EPERM if that takes root, or -ENOMEM. */
int fk__user_find(fk__user *user, const char *name);

/* Gives up this process's privileges for good. Returns 0, or -errno having logged why. */
int fk__user_become(const fk__user *user);

#endif
