#include "master/listeners/socket_files.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MODE_WITH_USER = 0660 };

static mode_t mode_by_umask(void)
{
    mode_t mask = umask(0);
    umask(mask);
    return ACCESSPERMS & ~mask;
}

static mode_t mode_of(const fk__settings *settings)
{
    if (settings->socket_mode)
        return (mode_t)strtoul(settings->socket_mode, NULL, 8);
    return settings->user_name ? MODE_WITH_USER : mode_by_umask();
}

/* A listening socket's peer is the process that called listen(). */
static const char *own_path(const fk__endpoint *endpoint)
{
    const fk_address *address = &endpoint->binding.address;
    struct ucred maker;
    bool is_own = address->any.sa_family == AF_UNIX && *address->local.sun_path &&
                  getsockopt(endpoint->fd, SOL_SOCKET, SO_PEERCRED, &maker,
                             &(socklen_t){ sizeof maker }) == 0 &&
                  maker.pid == getpid();
    return is_own ? address->local.sun_path : NULL;
}

static int change(int file, const fk__settings *settings)
{
    const fk__user *user = &settings->user;
    char link[32];
    struct stat about;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (fstat(file, &about) < 0)
        return -errno;
    if (!S_ISSOCK(about.st_mode))
        return -ENOTSOCK;
    if ((about.st_mode & ACCESSPERMS) != mode_of(settings) && chmod(link, mode_of(settings)) < 0)
        return -errno;
    return user->differs && chown(link, user->uid, user->gid) < 0 ? -errno : 0;
}

/* Through a descriptor, since whoever can write the folder could put a link in the socket's place.
 */
static int apply(const char *path, const fk__settings *settings)
{
    int file = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int err = file < 0 ? -errno : change(file, settings);
    if (file >= 0)
        close(file);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot set the owner and mode of %s: %s", path, strerror(-err));
    return err;
}

/* Under that umask, a socket is never open to more users than it is meant for. */
int fk__socket_files_bind(fk__endpoints *endpoints, fk__estate *estate,
                          const fk__settings *settings)
{
    if (!settings->socket_mode && !settings->user_name)
        return fk__endpoints_bind(endpoints, estate);

    mode_t mask = umask(ACCESSPERMS & ~mode_of(settings));
    int err = fk__endpoints_bind(endpoints, estate);
    umask(mask);
    for (size_t i = 0; i < endpoints->wanted && !err; i++) {
        const char *path = endpoints->items[i].inherited ? NULL : own_path(&endpoints->items[i]);
        err = path ? apply(path, settings) : 0;
    }
    return err;
}

static bool is_as_bound(const char *path)
{
    struct stat about;
    return lstat(path, &about) == 0 && about.st_uid == geteuid() && about.st_gid == getegid() &&
           (about.st_mode & ACCESSPERMS) == mode_by_umask();
}

/* What an administrator has set by hand stays, unless --socket-mode is given or was just removed.
 */
void fk__socket_files_settle(const fk__endpoints *endpoints, fk__estate *estate,
                             const fk__settings *settings)
{
    bool has_say = settings->socket_mode || fk__estate_first(estate, FK__RECORD_SOCKET_MODE);
    for (size_t i = 0; i < endpoints->wanted; i++) {
        const char *path = endpoints->items[i].inherited ? own_path(&endpoints->items[i]) : NULL;
        if (path && (has_say || is_as_bound(path)))
            apply(path, settings);
    }
    if (settings->socket_mode && !fk__estate_claim(estate, FK__RECORD_SOCKET_MODE, ""))
        fk__estate_add(estate, FK__RECORD_SOCKET_MODE, "", FK__NO_FDS, NULL, 0);
}
