#include "master/cli/private_redis.h"

#include "master/cli/ownership.h"
#include "master/cli/redis_data.h"
#include "master/cli/redis_output.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_NAME "redis.sock"
#define MASTER_LOCK "fyke.lock"
#define REDIS_LOCK "redis.lock"

/*
 * How Redis was started in a folder. It is kept across reloads, which must recognise that Redis
 * even if the folder has been renamed or another program installed since.
 */
struct launch {
    char path[PATH_MAX];
    bool is_valkey;
};

static const char *program(bool is_valkey)
{
    return is_valkey ? "valkey-server" : "redis-server";
}

static bool is_in_path(const char *name)
{
    char path[PATH_MAX];
    const char *folders = getenv("PATH");

    for (const char *at = folders ? folders : "/bin:/usr/bin"; *at; at += *at == ':') {
        int len = (int)strcspn(at, ":");

        snprintf(path, sizeof path, "%.*s/%s", len, at, name);
        if (access(path, X_OK) == 0)
            return true;
        at += len;
    }
    return false;
}

static int choose_program(bool *is_valkey)
{
    *is_valkey = !is_in_path(program(false));
    if (!*is_valkey || is_in_path(program(true)))
        return 0;
    fk_log(FK_LOG_ERROR,
           "there is no redis-server or valkey-server in PATH: install one, or give --redis");
    return -ENOENT;
}

static int open_lock(const struct folder *folder)
{
    return openat(folder->fd, MASTER_LOCK, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                  0600);
}

/*
 * Unlike flock(), this lock is the master's alone: workers that outlive it are not in the way.
 * Returns its descriptor, or -errno having logged why.
 */
static int lock(const struct folder *folder)
{
    int fd = open_lock(folder);
    int err = fd < 0 || lockf(fd, F_TLOCK, 0) < 0 ? -errno : 0;

    if (err && fd >= 0) {
        fk_log(FK_LOG_ERROR, "another fyke keeps its data in %s; choose another with --data-dir",
               folder->path);
        close(fd);
    } else if (err) {
        fk_log(FK_LOG_ERROR, "cannot write in %s: %s", folder->path, strerror(-err));
    }
    return err ? err : fd;
}

static bool is_lock_of(int fd, const struct folder *folder)
{
    struct stat held, there;

    return fstat(fd, &held) == 0 && fstatat(folder->fd, MASTER_LOCK, &there, 0) == 0 &&
           held.st_dev == there.st_dev && held.st_ino == there.st_ino;
}

static bool has_running_redis(const struct folder *folder)
{
    int fd = openat(folder->fd, REDIS_LOCK, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool is_locked = fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0;

    if (fd >= 0)
        close(fd);
    return is_locked;
}

static int refuse_reload(const struct folder *folder)
{
    fk_log(FK_LOG_ERROR,
           "cannot take over %s: it has been moved or replaced, or another Redis runs in it; "
           "restart fyke",
           folder->path);
    return -EBUSY;
}

static int claim_anew(struct launch *launch, fk_master *master, const struct folder *folder,
                      const char *name)
{
    struct owner owner = { (uid_t)-1, (gid_t)-1 };
    int err = choose_program(&launch->is_valkey);
    int fd = err ? err : lock(folder);

    err = fd < 0 ? fd : fk_master_keep_descriptor(master, name, fd);
    if (err)
        return err;

    /* An old Redis must not pass for the new one. */
    unlinkat(folder->fd, SOCKET_NAME, 0);
    if (fk_master_user(master, &owner.uid, &owner.gid))
        err = ownership_give(folder, owner);
    return err ? err : redis_data_prepare(folder, fd, program(launch->is_valkey), owner);
}

/* After a reload the master has the lock already, and the socket is that of its own Redis. */
static int claim(struct launch *launch, bool is_known, fk_master *master,
                 const struct folder *folder)
{
    char name[sizeof "lock " + PATH_MAX];
    bool is_trial = fk_master_is_trial(master);

    snprintf(name, sizeof name, "lock %s", launch->path);
    int fd = fk_master_kept_descriptor(master, name);
    if (fd >= 0)
        return is_known || is_lock_of(fd, folder) ? 0 : refuse_reload(folder);
    if ((is_trial || fk_master_is_reloading(master)) && has_running_redis(folder))
        return refuse_reload(folder);
    return is_trial ? choose_program(&launch->is_valkey) : claim_anew(launch, master, folder, name);
}

static int keep_launch(const struct launch *launch, fk_master *master, const char *name)
{
    int fd = memfd_create("fyke-redis", MFD_CLOEXEC);
    int err = fd < 0 || write(fd, launch, sizeof *launch) < 0
                  ? -errno
                  : fk_master_keep_descriptor(master, name, fd);

    if (err)
        fk_log(FK_LOG_ERROR, "cannot note how Redis is started: %s", strerror(-err));
    if (err && fd >= 0)
        close(fd);
    return err;
}

static int recall_or_claim(struct launch *launch, fk_master *master, const struct folder *folder)
{
    struct stat status = { 0 };
    char name[64];

    fstat(folder->fd, &status);
    snprintf(name, sizeof name, "launch %ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    snprintf(launch->path, sizeof launch->path, "%s", folder->path);
    int fd = fk_master_kept_descriptor(master, name);
    bool is_known = fd >= 0 && pread(fd, launch, sizeof *launch, 0) == sizeof *launch;

    int err = claim(launch, is_known, master, folder);
    return err || is_known || fk_master_is_trial(master) ? err : keep_launch(launch, master, name);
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

/* Redis 7.2 and later exit if the environment names a locale that is not installed. */
static void replace_missing_locale(void)
{
    locale_t locale = newlocale(LC_COLLATE_MASK, "", (locale_t)0);

    if (locale)
        freelocale(locale);
    else
        setenv("LC_ALL", "C", true);
}

/*
 * flock waits for the Redis of a master that was killed, which may still be writing. Each write is
 * on disk before it is acknowledged. Redis keeps scripts from all administration but the two below.
 * A reload recognises the running Redis by these words, so changing one takes a restart.
 */
enum { PROGRAM = 3 };
/* clang-format off */
static const char *command[] = {
    "/usr/bin/flock", "--no-fork", REDIS_LOCK,
    [PROGRAM] = NULL,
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

int private_redis_add(struct private_redis *redis, fk_master *master, const struct folder *folder)
{
    static struct launch launch;
    static char by_descriptor[32];

    /* A socket's path has room for only 107 bytes, and the folder may be renamed. */
    snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", folder->fd);
    snprintf(redis->url, sizeof redis->url, "unix:%s/" SOCKET_NAME, by_descriptor);
    if (folder->fd < 0)
        return choose_program(&redis->is_valkey);
    int err = recall_or_claim(&launch, master, folder);
    if (err || fk_master_is_trial(master))
        return err;

    replace_missing_locale();
    command[PROGRAM] = program(launch.is_valkey);
    redis->is_valkey = launch.is_valkey;
    redis->claimed = *folder;
    redis->claimed.fd = fcntl(folder->fd, F_DUPFD_CLOEXEC, 0);
    redis->probe = -1;
    return fk_master_add_companion(master, &(fk_companion){ .name = command[PROGRAM],
                                                            .argv = command,
                                                            .folder = by_descriptor,
                                                            .folder_id = launch.path,
                                                            .is_ready = is_ready,
                                                            .arg = redis,
                                                            .triage = redis_output_triage });
}

const char *private_redis_cli(const struct private_redis *redis)
{
    return redis->is_valkey ? "valkey-cli" : "redis-cli";
}

void private_redis_finish(struct private_redis *redis)
{
    if (!redis->claimed.path[0])
        return;
    int fd = open_lock(&redis->claimed);

    if (fd >= 0 && lockf(fd, F_TLOCK, 0) == 0 && !has_running_redis(&redis->claimed))
        redis_data_note_stop(&redis->claimed, fd);
    if (fd >= 0)
        close(fd);
    close(redis->claimed.fd);
}
