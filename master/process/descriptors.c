/* The limit on descriptors, and sets of those that a child keeps. */
#include "master/process/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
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

static int compare(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

void fk__fd_set_close_others(fk__fd_set *set)
{
    int next = 0;
    qsort(set->fds, set->count, sizeof *set->fds, compare);
    for (size_t i = 0; i < set->count; next = set->fds[i++] + 1)
        while (next < set->fds[i])
            close(next++);
    closefrom(next);
}
