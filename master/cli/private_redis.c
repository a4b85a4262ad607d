#include "master/cli/private_redis.h"

#include "master/cli/ownership.h"
#include "master/cli/redis_output.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SOCKET_NAME "redis.sock"

/* Unlike flock(), this lock is the master's alone: workers that outlive it are not in the way. */
static int lock(fk_master *master, const struct folder *folder, const char *name)
{
    int fd = openat(folder->fd, "fyke.lock",
                    O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    int err = fd < 0 || lockf(fd, F_TLOCK, 0) < 0 ? -errno : 0;

    if (err && fd >= 0) {
        fk_log(FK_LOG_ERROR, "another fyke keeps its data in %s; choose another with --data-dir",
               folder->path);
        close(fd);
    } else if (err) {
        fk_log(FK_LOG_ERROR, "cannot write in %s: %s", folder->path, strerror(-err));
    }
    return err ? err : fk_master_keep_descriptor(master, name, fd);
}

/* After a reload the master has the lock already, and the socket is that of its own Redis. */
static int claim(fk_master *master, const struct folder *folder)
{
    char name[sizeof "lock " + PATH_MAX];
    uid_t uid;
    gid_t gid;

    snprintf(name, sizeof name, "lock %s", folder->path);
    if (fk_master_kept_descriptor(master, name) >= 0)
        return 0;
    int err = lock(master, folder, name);
    if (err)
        return err;

    /* An old Redis must not pass for the new one. */
    unlinkat(folder->fd, SOCKET_NAME, 0);
    return fk_master_user(master, &uid, &gid) ? ownership_give(folder, uid, gid) : 0;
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
 * on disk before it is acknowledged. Redis keeps scripts from all administration but the two below.
 */
/* clang-format off */
static const char *const command[] = {
    "/usr/bin/flock", "--no-fork", "redis.lock",
    "redis-server",
    "--port", "0",
    "--unixsocket", SOCKET_NAME,
    "--unixsocketperm", "700",
    "--appendonly", "yes",
    "--appendfsync", "always",
    "--save", "",
    "--user", "default", "on", "nopass", "~*", "&*", "+@all", "-migrate", "-swapdb",
    "--loglevel", "warning",
    NULL,
};
/* clang-format on */

static int find_program(void)
{
    char path[PATH_MAX];
    const char *folders = getenv("PATH");

    for (const char *at = folders ? folders : "/bin:/usr/bin"; *at; at += *at == ':') {
        int len = (int)strcspn(at, ":");

        snprintf(path, sizeof path, "%.*s/redis-server", len, at);
        if (access(path, X_OK) == 0)
            return 0;
        at += len;
    }
    fk_log(FK_LOG_ERROR, "there is no redis-server in PATH: install it, or give --redis");
    return -ENOENT;
}

int private_redis_add(struct private_redis *redis, fk_master *master, const struct folder *folder)
{
    /* By way of the descriptor, since a socket's path has room for only 107 bytes. */
    snprintf(redis->url, sizeof redis->url, "unix:/proc/self/fd/%d/" SOCKET_NAME, folder->fd);
    if (fk_master_is_trial(master))
        return fk_master_is_check(master) ? find_program() : 0;
    int err = claim(master, folder);
    if (err)
        return err;

    redis->probe = -1;
    return fk_master_add_companion(master, &(fk_companion){ .name = "redis-server",
                                                            .argv = command,
                                                            .folder = folder->path,
                                                            .is_ready = is_ready,
                                                            .arg = redis,
                                                            .triage = redis_output_triage });
}
