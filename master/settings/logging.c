#include "master/settings/logging.h"

#include "lib/base/log.h"
#include "master/estate/region.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TICK FK_SECONDS(1)

int fk__logging_add_options(fk__logging *self, fk__options *options)
{
    static const char *const levels[] = { "error", "warn", "info", "debug", NULL };
    static const char *const state_versions[] = { "text", "json", NULL };
    const fk_option rows[] = {
        { "log-level", "The least that is logged.", "LEVEL", "info", .choice = &self->level,
          .choices = levels },
        { "log-format", "The form of each line.", "FORMAT", "text", .choice = &self->format,
          .choices = state_versions },
        { "access-log", "Log each HTTP request.", .on = &self->access },
        { .name = NULL },
    };
    return fk__options_add(options, rows);
}

/* By the time of a reload, the file may have been renamed. */
static int record_path(fk__estate *estate)
{
    char path[PATH_MAX];
    struct stat file;
    if (fk__estate_claim(estate, FK__RECORD_LOG_FILE, "") || fstat(STDERR_FILENO, &file) < 0 ||
        !S_ISREG(file.st_mode) || file.st_nlink == 0)
        return 0;
    ssize_t len = readlink("/proc/self/fd/2", path, sizeof path);
    return len <= 0 ||
                   fk__estate_add(estate, FK__RECORD_LOG_FILE, "", FK__NO_FDS, path, (size_t)len)
               ? 0
               : -ENOMEM;
}

int fk__logging_start(const fk__logging *self, fk__estate *estate)
{
    void *memory;

    fk_log_set_options(
        (fk_log_options){ (fk_log_level)self->level, (fk_log_format)self->format, self->access });
    fk__log_sink_open();
    int err = fk__region_map(estate, "fyke's log", sizeof(fk__log_shared), &memory);
    if (!err)
        fk__log_share(memory);
    return err ? err : record_path(estate);
}

/* The master may be root, in a folder that others can write: it follows no link. */
bool fk__logging_reopen(const fk__estate *estate)
{
    const fk__record *path = fk__estate_first(estate, FK__RECORD_LOG_FILE);
    struct stat old, new;
    if (!path || fstat(STDERR_FILENO, &old) < 0)
        return false;

    int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int fd = open(path->data, flags, old.st_mode & DEFFILEMODE);
    bool is_file = fd >= 0 && fstat(fd, &new) == 0 && S_ISREG(new.st_mode);
    if (is_file)
        fk__log_sink_replace(fd);
    else
        fk_log(FK_LOG_ERROR, "cannot reopen the log %s: %s", path->data,
               fd < 0 ? strerror(errno) : "it is not a regular file");
    if (fd >= 0)
        close(fd);
    return is_file;
}

static void catch_up(void *loop)
{
    fk__log_catch_up(fk_loop_now(loop));
}

void fk__logging_attend(fk__logging *self, fk_loop *loop)
{
    self->tick = (fk_timer){ .run = catch_up, .arg = loop };
    fk_timer_start_fixed_delay(loop, &self->tick, TICK, TICK);
}

void fk__logging_finish(void)
{
    fk__log_catch_up(FK_NEVER);
}
