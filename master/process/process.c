/* Descriptors, privileges and restart delays, for the workers, the companion and the trial. */
#include "master/process/process.h"

#include <fyke/log.h>

#include <bsd/stdlib.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

void fk__descriptors_prepare(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }

    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

int fk__fd_set_add(fk__fd_set *set, int fd)
{
    int *fds = reallocarray(set->fds, set->count + 1, sizeof *fds);
    if (!fds)
        return -ENOMEM;
    fds[set->count++] = fd;
    set->fds = fds;
    return 0;
}

int fk__fd_set_add_open(fk__fd_set *set)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return -errno;

    int err = 0;
    for (const struct dirent *entry; !err && (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && fd != dirfd(folder))
            err = fk__fd_set_add(set, fd);
    }
    closedir(folder);
    return err;
}

void fk__fd_set_remove(fk__fd_set *set, int fd)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->fds[i] == fd)
            set->fds[i] = set->fds[--set->count];
}

static int compare_fds(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

void fk__fd_set_close_others(fk__fd_set *set)
{
    int next = 0;
    qsort(set->fds, set->count, sizeof *set->fds, compare_fds);
    for (size_t i = 0; i < set->count; next = set->fds[i++] + 1)
        while (next < set->fds[i])
            close(next++);
    closefrom(next);
}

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

/* The kernel turns core dumps off when the user changes, so they are turned on again. */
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

#define HEALTHY_TIME FK_SECONDS(1)
#define FIRST_DELAY FK_MS(25)
#define LOOPING_DELAY (4 * FIRST_DELAY)
#define LONGEST_DELAY FK_SECONDS(5)

void fk__backoff_fail(fk__backoff *backoff, fk_time now, fk_time uptime)
{
    fk_time delay = uptime >= HEALTHY_TIME ? 0 : backoff->delay;
    backoff->not_before = now + delay;
    backoff->delay = delay ? MIN(2 * delay, LONGEST_DELAY) : FIRST_DELAY;
}

bool fk__backoff_is_crash_loop(const fk__backoff *backoff, fk_time uptime)
{
    return backoff->delay >= LOOPING_DELAY && uptime < HEALTHY_TIME;
}

const char *fk__describe_exit(int status, char text[FK__EXIT_TEXT_SIZE])
{
    if (WIFEXITED(status))
        snprintf(text, FK__EXIT_TEXT_SIZE, "exited with status %d", WEXITSTATUS(status));
    else
        snprintf(text, FK__EXIT_TEXT_SIZE, "was killed by signal %d (%s)%s", WTERMSIG(status),
                 strsignal(WTERMSIG(status)), WCOREDUMP(status) ? " and dumped core" : "");
    return text;
}
