#include "master/cli/folder.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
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

static int make_and_open(struct folder *folder, char *path)
{
    int err = make_with_parents(path);

    if (err)
        return err;
    if (!realpath(path, folder->path))
        return -errno;
    folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder->fd < 0 ? -errno : 0;
}

int folder_open(struct folder *folder, const char *given, const fk_address *address)
{
    char path[PATH_MAX];
    int len = given ? snprintf(path, sizeof path, "%s", given) : write_default_path(path, address);
    int err = len < PATH_MAX ? make_and_open(folder, path) : -ENAMETOOLONG;

    if (err)
        fk_log(FK_LOG_ERROR, "cannot use the folder %s: %s; choose another with --data-dir", path,
               strerror(-err));
    return err;
}
