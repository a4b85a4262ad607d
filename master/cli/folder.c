#include "master/cli/folder.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *absolute_variable(const char *name)
{
    const char *path = getenv(name);

    return path && path[0] == '/' ? path : NULL;
}

static const char *home_folder(void)
{
    const char *home = absolute_variable("HOME");
    const struct passwd *user = home ? NULL : getpwuid(getuid());

    return home ? home : user ? user->pw_dir : "";
}

static int write_default_path(char path[PATH_MAX], const fk_address *address)
{
    const char *state = absolute_variable("XDG_STATE_HOME");
    char name[FK_ADDRESS_TEXT_SIZE];

    fk_address_format(address, name);
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
    if (state)
        return snprintf(path, PATH_MAX, "%s/fyke/%s", state, name);
    return snprintf(path, PATH_MAX, "%s/.local/state/fyke/%s", home_folder(), name);
}

static int make_with_parents(char *path)
{
    for (char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char separator = *end;

        *end = '\0';
        int err = mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : 0;
        *end = separator;
        if (err)
            return err;
    }
    return 0;
}

static int make_and_open(char *path)
{
    int err = make_with_parents(path);

    if (err)
        return err;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* Without making it: the nearest folder that exists decides. */
static int foresee(const char *wanted)
{
    char buffer[PATH_MAX + sizeof "/."];
    char *path = buffer;

    snprintf(buffer, sizeof buffer, "%s/.", wanted);
    while (access(path, W_OK | X_OK) < 0) {
        if (errno != ENOENT || strcmp(path, ".") == 0)
            return -errno;
        path = dirname(path);
    }
    return 0;
}

static int find_path(struct folder *folder)
{
    char link[32];

    snprintf(link, sizeof link, "/proc/self/fd/%d", folder->fd);
    return realpath(link, folder->path) ? 0 : -errno;
}

static int open_anew(struct folder *folder, fk_master *master, const char *name, char *path)
{
    if (fk_master_is_trial(master))
        return foresee(path);
    folder->fd = make_and_open(path);
    return folder->fd < 0 ? folder->fd : fk_master_keep_descriptor(master, name, folder->fd);
}

/* No shell expands these in a variable's value, an environment file or --data-dir=~/data. */
static bool is_unexpanded(const char *path)
{
    return (strchr("~$\"'", *path) || strstr(path, "${")) && access(path, F_OK) < 0;
}

int folder_open(struct folder *folder, fk_master *master, const char *given)
{
    char path[PATH_MAX];
    char name[sizeof "folder " + PATH_MAX];
    int len = given ? snprintf(path, sizeof path, "%s", given)
                    : write_default_path(path, fk_master_address(master, 0));
    int err = len < PATH_MAX ? 0 : -ENAMETOOLONG;

    snprintf(name, sizeof name, "folder %s", given ? path : "");
    folder->fd = fk_master_kept_descriptor(master, name);
    if (given && folder->fd < 0 && is_unexpanded(given)) {
        fk_log(FK_LOG_ERROR,
               "--data-dir: %s has a ~, $ or quotes that no shell has expanded; give the full path",
               given);
        return -EINVAL;
    }
    if (!err && folder->fd < 0)
        err = open_anew(folder, master, name, path);
    if (!err && folder->fd >= 0)
        err = find_path(folder);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot use the folder %s: %s; choose another with --data-dir", path,
               strerror(-err));
    return err;
}
