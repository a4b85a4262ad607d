/* Opening and closing a listening socket. */
#include "lib/net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* A socket file that a killed server left behind. */
static bool is_abandoned(const fk_address *address)
{
    struct stat file;
    if (lstat(address->local.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return false;

    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    bool refused = connect(probe, &address->any, address->len) < 0 && errno == ECONNREFUSED;
    close(probe);
    return refused;
}

static int start_listening(int fd, const fk_address *address, int backlog)
{
    if (address->any.sa_family == AF_UNIX && is_abandoned(address))
        unlink(address->local.sun_path);
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0)
        return -errno;

    /* So that [::] and 0.0.0.0 can be listened on together, whatever the system's default. */
    if (address->any.sa_family == AF_INET6 &&
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 1 }, sizeof(int)) < 0)
        return -errno;
    if (bind(fd, &address->any, address->len) < 0 || listen(fd, backlog ? backlog : INT_MAX) < 0)
        return -errno;
    return 0;
}

void fk__listener_share_port(int fd, bool shared)
{
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){ shared }, sizeof(int));
}

static int open_listener(const fk_address *address, const fk_listener *listener, bool beside,
                         int *fd)
{
    if (!fk__socket_options_are_valid(&listener->socket))
        return -EINVAL;

    int opened = fk__socket_open(address->any.sa_family, &listener->socket);
    if (opened < 0)
        return opened;

    if (beside)
        fk__listener_share_port(opened, true);
    int err = start_listening(opened, address, listener->backlog);
    if (beside)
        fk__listener_share_port(opened, false);
    if (err)
        close(opened);
    else
        *fd = opened;
    return err;
}

int fk__listener_bind(const fk_address *address, const fk_listener *listener, int *fd)
{
    return open_listener(address, listener, false, fd);
}

int fk__listener_bind_beside(const fk_address *address, const fk_listener *listener, int *fd)
{
    return open_listener(address, listener, true, fd);
}

int fk__listener_adopt(int fd, const fk_address *address, const fk_listener *listener)
{
    if (!fk__socket_options_are_valid(&listener->socket))
        return -EINVAL;
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return -errno;
    return fk__socket_apply_options(fd, address->any.sa_family, &listener->socket);
}

/* A listening socket's peer is the process that called listen(). */
void fk__listener_close(int fd)
{
    fk_address address = { .len = sizeof address.local };
    struct ucred maker;

    if (getsockname(fd, &address.any, &address.len) == 0 && address.any.sa_family == AF_UNIX &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &maker, &(socklen_t){ sizeof maker }) == 0 &&
        maker.pid == getpid())
        unlink(address.local.sun_path);
    close(fd);
}
