#include "master/cli/ownership.h"

#include <fyke/log.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define JOURNAL "appendonlydir"

typedef int visitor(int parent, const char *name, struct owner owner);

static int visit_entries(int parent, const char *name, visitor *visit, struct owner owner)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    int err = entries || errno == ENOENT ? 0 : -errno;

    for (const struct dirent *entry; entries && !err && (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            err = visit(fd, entry->d_name, owner);
    if (entries)
        closedir(entries);
    else if (fd >= 0)
        close(fd);
    return err;
}

static int demand_own(int parent, const char *name, struct owner owner)
{
    static const char *const own[] = {
        "fyke.lock",      "token",    "redis.lock",     JOURNAL,
        "appendonly.aof", "dump.rdb", "imported-*.rdb", "lost+found"
    };

    (void)parent;
    (void)owner;
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        if (fnmatch(own[i], name, 0) == 0)
            return 0;
    return -ENOTEMPTY;
}

static int give(int parent, const char *name, struct owner owner)
{
    return fchownat(parent, name, owner.uid, owner.gid, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT
               ? -errno
               : 0;
}

/* The folder itself goes last, so that the user cannot swap anything meanwhile. */
static int give_all(int folder, struct owner owner)
{
    static const char *const names[] = { JOURNAL, "appendonly.aof", "redis.lock", "dump.rdb", "." };
    int err = visit_entries(folder, ".", demand_own, owner);

    if (!err)
        err = visit_entries(folder, JOURNAL, give, owner);
    for (size_t i = 0; i < sizeof names / sizeof *names && !err; i++)
        err = give(folder, names[i], owner);
    return err;
}

int ownership_give(const struct folder *folder, struct owner owner)
{
    struct stat status;

    if (fstat(folder->fd, &status) == 0 && status.st_uid == owner.uid)
        return 0;
    int err = give_all(folder->fd, owner);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot give %s to --user: %s; choose another with --data-dir",
               folder->path, err == -ENOTEMPTY ? "it holds other files" : strerror(-err));
    return err;
}
