/*
 * A server and a command may have different variables, as under sudo or cron, so a command looks in
 * every place that a server may have chosen. Whatever its name, a folder counts only if it is the
 * user's and closed to all others.
 */
#include "master/control/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The packaged unit has XDG_RUNTIME_DIR=/run/fyke. Only root can make that. */
#define SERVICE_FOLDER "/run/fyke/fyke"

static const char *const shared_places[] = { "/tmp", "/dev/shm" };
enum { SHARED_PLACES = sizeof shared_places / sizeof *shared_places };

static int open_private(const char *path, uid_t owner)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (fstat(fd, &status) == 0 && status.st_uid == owner && !(status.st_mode & 077))
        return fd;
    close(fd);
    return -EACCES;
}

static int make_private(const char *path)
{
    return mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : open_private(path, geteuid());
}

/* After su, the variable is still the former user's. */
static int open_runtime_folder(void)
{
    char path[PATH_MAX];
    struct stat status;
    const char *base = getenv("XDG_RUNTIME_DIR");
    if (!base || *base != '/' || stat(base, &status) < 0 || status.st_uid != geteuid() ||
        snprintf(path, sizeof path, "%s/fyke", base) >= PATH_MAX)
        return -EINVAL;
    return make_private(path);
}

/* If somebody else has taken the usual name, one that nobody can foresee will do. */
static int open_in_shared_place(const char *place)
{
    char path[64];
    snprintf(path, sizeof path, "%s/fyke-%u", place, geteuid());
    int fd = make_private(path);
    if (fd >= 0)
        return fd;
    snprintf(path, sizeof path, "%s/fyke-%u-XXXXXX", place, geteuid());
    return mkdtemp(path) ? open_private(path, geteuid()) : -errno;
}

int fk__folder_open_own(void)
{
    int fd = open_runtime_folder();
    for (int i = 0; i < SHARED_PLACES && fd < 0; i++)
        fd = open_in_shared_place(shared_places[i]);
    return fd;
}

struct visitor {
    void (*visit)(int folder, void *arg);
    void *arg;
};

static void visit_and_close(struct visitor visitor, int fd)
{
    if (fd < 0)
        return;
    visitor.visit(fd, visitor.arg);
    close(fd);
}

static void visit_those_of(struct visitor visitor, uid_t user)
{
    char path[64];
    snprintf(path, sizeof path, "/run/user/%u/fyke", user);
    visit_and_close(visitor, open_private(path, user));

    for (int i = 0; i < SHARED_PLACES; i++) {
        glob_t found = { 0 };
        snprintf(path, sizeof path, "%s/fyke-%u{,-*}", shared_places[i], user);
        glob(path, GLOB_BRACE, NULL, &found);
        for (size_t j = 0; j < found.gl_pathc; j++)
            visit_and_close(visitor, open_private(found.gl_pathv[j], user));
        globfree(&found);
    }
}

static bool has_login_runtime_folder(void)
{
    char usual[32];
    struct stat given, login;
    const char *base = getenv("XDG_RUNTIME_DIR");
    snprintf(usual, sizeof usual, "/run/user/%u", geteuid());
    return base && stat(base, &given) == 0 && stat(usual, &login) == 0 &&
           given.st_dev == login.st_dev && given.st_ino == login.st_ino;
}

/* A runtime folder that was set on purpose keeps its servers apart from all others. */
void fk__folders_visit(void (*visit)(int folder, void *arg), void *arg)
{
    struct visitor visitor = { visit, arg };
    int chosen = has_login_runtime_folder() ? -ENOENT : open_runtime_folder();
    visit_and_close(visitor, chosen);
    if (chosen >= 0)
        return;

    visit_those_of(visitor, geteuid());
    const char *variable = geteuid() == 0 ? getenv("SUDO_UID") : NULL;
    uid_t sudoer = variable ? (uid_t)strtoul(variable, NULL, 10) : 0;
    if (sudoer != 0)
        visit_those_of(visitor, sudoer);

    struct stat service;
    if (stat(SERVICE_FOLDER, &service) == 0)
        visit_and_close(visitor, open_private(SERVICE_FOLDER, service.st_uid));
}

fk_address fk__folder_address(int folder, const char *name)
{
    fk_address address = { .local = { .sun_family = AF_UNIX }, .len = sizeof address.local };
    snprintf(address.local.sun_path, sizeof address.local.sun_path, "/proc/self/fd/%d/%.80s",
             folder, name);
    return address;
}
