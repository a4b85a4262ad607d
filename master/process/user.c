/* Looking a user up, and dropping privileges. */
#include "master/process/user.h"

#include <fyke/log.h>

#include <bsd/stdlib.h>
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int fk__user_find(fk__user *user, const char *name)
{
    const char *not_a_number;
    uid_t number = (uid_t)strtonum(name, 0, UINT_MAX - 1, &not_a_number);
    const struct passwd *entry = not_a_number ? getpwnam(name) : getpwuid(number);
    if (!entry)
        return -ENOENT;
    if (entry->pw_uid == geteuid())
        return 0;
    if (geteuid() != 0)
        return -EPERM;

    *user = (fk__user){ true, entry->pw_uid, entry->pw_gid, calloc(NGROUPS_MAX, sizeof(gid_t)),
                        NGROUPS_MAX };
    if (!user->groups ||
        getgrouplist(entry->pw_name, entry->pw_gid, user->groups, &user->group_count) < 0)
        return -ENOMEM;
    return 0;
}

/* A change of user turns core dumps off, so they are turned on again. */
int fk__user_become(const fk__user *user)
{
    if (!user->differs)
        return 0;
    if (setgroups((size_t)user->group_count, user->groups) == 0 && setgid(user->gid) == 0 &&
        setuid(user->uid) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0)
        return 0;
    fk_log(FK_LOG_ERROR, "cannot apply --user: %s", strerror(errno));
    return -errno;
}
