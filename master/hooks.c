/*
 * The fk_master_* functions of <fyke/server.h>, which an application's hooks call. Those that add a
 * resource work only before the master has its loop, that is, in on_configure and on_bound.
 */
#include "master/config/option_value.h"
#include "master/master.h"
#include "master/process/machine.h"
#include "master/process/reload_state.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

const fk_address *fk_master_address(const fk_master *master, size_t index)
{
    return index < master->endpoints.configured ? &master->endpoints.items[index].binding.address
                                                : NULL;
}

const fk_address *fk_master_admin_address(const fk_master *master)
{
    return master->settings.admin ? fk_master_address(master, master->endpoints.configured - 1)
                                  : NULL;
}

bool fk_master_has_tls(const fk_master *master)
{
    return master->settings.tls.certificates.count > 0;
}

int fk_master_worker_count(const fk_master *master)
{
    return master->settings.workers;
}

size_t fk_master_worker_memory(const fk_master *master)
{
    return fk__settings_worker_memory(&master->settings);
}

size_t fk_master_machine_memory(const fk_master *master)
{
    (void)master;
    return fk__machine_capacity().memory;
}

fk_time fk_master_drain_timeout(const fk_master *master)
{
    return master->settings.drain_timeout;
}

bool fk_master_is_trial(const fk_master *master)
{
    return fk__is_trial(master);
}

bool fk_master_is_reloading(const fk_master *master)
{
    return fk__is_new_master(master);
}

bool fk_master_is_check(const fk_master *master)
{
    return master->settings.check;
}

int fk_master_add_note(fk_master *master, const char *label, const char *format, ...)
{
    char text[2 * PATH_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    const char *parts[] = { label, text };
    for (size_t i = 0; i < 2; i++) {
        const char *copy = fk__options_format(&master->settings.options, "%s", parts[i]);
        if (!copy || fk__option_list_append(&master->notes, copy) < 0) {
            master->notes.count -= i;
            fk_log(FK_LOG_ERROR, "there is no memory for a note");
            return -ENOMEM;
        }
    }
    return 0;
}

bool fk_master_user(const fk_master *master, uid_t *uid, gid_t *gid)
{
    const fk__user *user = &master->settings.user;
    if (user->differs) {
        *uid = user->uid;
        *gid = user->gid;
    }
    return user->differs;
}

int fk_master_shared_region(fk_master *master, const char *name, size_t size, void **out)
{
    int err = master->loop ? -EINVAL : fk__region_map(&master->reload_state, name, size, out);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot share %zu bytes for %s: %s", size, name, strerror(-err));
    return err;
}

int fk_master_keep_descriptor(fk_master *master, const char *name, int fd)
{
    if (master->loop || fd < 0)
        return -EINVAL;
    if (fk_master_kept_descriptor(master, name) >= 0)
        return -EEXIST;
    return fk__record_add(&master->reload_state, FK__RECORD_KEPT, name, FK__ONE_FD(fd), NULL, 0);
}

int fk_master_kept_descriptor(fk_master *master, const char *name)
{
    const fk__record *record = fk__record_claim(&master->reload_state, FK__RECORD_KEPT, name);
    return record ? record->fds.at[0] : -ENOENT;
}

/* Failures are ignored here. The caller reports them when it reads the file. */
void fk_master_hold_file(fk_master *master, const char **path)
{
    if (!*path)
        return;
    char name[PATH_MAX + 16];
    snprintf(name, sizeof name, "%u %s", master->spawn.generation, *path);
    const fk__record *record = fk__record_claim(&master->reload_state, FK__RECORD_HELD_FILE, name);
    if (!record) {
        int fd = open(*path, O_PATH | O_CLOEXEC);
        if (fd >= 0)
            fk__record_add_fd(&master->reload_state, FK__RECORD_HELD_FILE, name, fd);
    } else if (master->start == FK__START_UNDO) {
        const char *held =
            fk__options_format(&master->settings.options, "/proc/self/fd/%d", record->fds.at[0]);
        *path = held ? held : *path;
    }
}

int fk_master_add_companion(fk_master *master, const fk_companion *companion)
{
    if (!companion->argv || !companion->argv[0] || master->loop)
        return -EINVAL;
    if (master->companion.config.argv)
        return -EEXIST;
    return fk__companion_init(&master->companion, companion, &master->settings.user,
                              fk__options_prefix(&master->settings.options));
}
