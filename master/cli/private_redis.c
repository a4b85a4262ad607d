#include "master/cli/private_redis.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define SOCKET_NAME "redis.sock"

/* Unlike flock(), this lock is the master's alone, so workers that outlive it are not in the way.
 */
static int claim(const struct folder *folder)
{
    int fd = openat(folder->fd, "fyke.lock", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    int err = fd < 0 || lockf(fd, F_TLOCK, 0) < 0 ? -errno : 0;

    if (err && fd >= 0) {
        fk_log(FK_LOG_ERROR, "another fyke keeps its data in %s; choose another with --data-dir",
               folder->path);
        close(fd);
    } else if (err) {
        fk_log(FK_LOG_ERROR, "cannot write in %s: %s", folder->path, strerror(-err));
    }
    return err;
}

static int send_ping(const char *url)
{
    fk_address address;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd >= 0 &&
        (fk_address_parse(&address, url) < 0 || connect(fd, &address.any, address.len) < 0 ||
         send(fd, "PING\r\n", strlen("PING\r\n"), MSG_NOSIGNAL) < 0)) {
        close(fd);
        return -1;
    }
    return fd;
}

/* Redis listens while it loads its data, but answers with an error. */
static bool is_ready(void *arg)
{
    struct private_redis *redis = arg;
    char first = '\0';

    if (redis->probe < 0)
        redis->probe = send_ping(redis->url);
    if (redis->probe < 0 || (recv(redis->probe, &first, 1, 0) < 0 && errno == EAGAIN))
        return false;
    close(redis->probe);
    redis->probe = -1;
    return first == '+';
}

/*
 * flock waits for the Redis of a master that was killed, which may still be writing. Each write is
 * on disk before it is acknowledged.
 */
static void write_command(struct private_redis *redis, const struct folder *folder)
{
    /* clang-format off */
    const char *const argv[] = {
        "/usr/bin/flock", "--no-fork", redis->lock_path,
        "redis-server",
        "--dir", folder->path,
        "--port", "0",
        "--unixsocket", SOCKET_NAME,
        "--unixsocketperm", "700",
        "--appendonly", "yes",
        "--appendfsync", "always",
        "--save", "",
        "--loglevel", "warning",
        NULL,
    };
    /* clang-format on */

    _Static_assert(sizeof argv <= sizeof redis->argv, "room for the command");
    snprintf(redis->lock_path, sizeof redis->lock_path, "%s/redis.lock", folder->path);
    memcpy(redis->argv, argv, sizeof argv);
}

int private_redis_add(struct private_redis *redis, fk_master *master, const struct folder *folder)
{
    int err = claim(folder);
    if (err)
        return err;

    /* An old Redis must not pass for the new one. */
    unlinkat(folder->fd, SOCKET_NAME, 0);
    /* By way of the descriptor, since a socket's path has room for only 107 bytes. */
    snprintf(redis->url, sizeof redis->url, "unix:/proc/self/fd/%d/" SOCKET_NAME, folder->fd);
    redis->probe = -1;
    write_command(redis, folder);
    return fk_master_add_companion(master, &(fk_companion){ .name = "redis-server",
                                                            .argv = redis->argv,
                                                            .is_ready = is_ready,
                                                            .arg = redis });
}
