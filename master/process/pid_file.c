/*
 * The pid file, locked with flopen(). libbsd's pidfile_open() is no use here, because it cannot
 * take over a lock that has come through an exec.
 */
#include "master/process/pid_file.h"

#include <fyke/log.h>

#include <bsd/libutil.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void log_owner(const char *path)
{
    char pid[16] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read(fd, pid, sizeof pid - 1) > 0)
        pid[strspn(pid, "0123456789")] = '\0';
    if (fd >= 0)
        close(fd);
    fk_log(FK_LOG_ERROR, "the pid file %s belongs to a running server, pid %s", path, pid);
}

static int cannot_write(const char *path, int err)
{
    fk_log(FK_LOG_ERROR, "cannot write the pid file %s: %s", path, strerror(-err));
    return err;
}

int fk__pid_file_check(const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    if (access(path, W_OK) == 0 || (errno == ENOENT && access(dirname(folder), W_OK) == 0))
        return 0;
    return cannot_write(path, -errno);
}

int fk__pid_file_claim(fk__reload_state *reload_state, const char *path)
{
    if (fk__record_claim(reload_state, FK__RECORD_PID_FILE, path))
        return 0;
    int fd = flopen(path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0644);
    if (fd >= 0 && dprintf(fd, "%d\n", getpid()) > 0 &&
        fk__record_add(reload_state, FK__RECORD_PID_FILE, path, FK__ONE_FD(fd), NULL, 0) == 0)
        return 0;

    int err = -errno;
    if (fd >= 0)
        close(fd);
    if (err != -EWOULDBLOCK)
        return cannot_write(path, err);
    log_owner(path);
    return err;
}

void fk__pid_file_remove(const fk__reload_state *reload_state, bool all)
{
    FK__EACH_RECORD (record, reload_state, FK__RECORD_PID_FILE)
        if (record->fds.count > 0 && (all || !record->claimed))
            unlink(record->name);
}
