/* Sets the log up for a server. The log itself is in lib/base/. */
#include "master/process/logging.h"

#include "lib/base/log.h"
#include "master/process/reload_state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TICK FK_SECONDS(1)

/* The path is recorded at the first start, since the file may have been rotated before a reload. */
static int record_path(fk__reload_state *reload_state)
{
    char path[PATH_MAX];
    struct stat file;
    if (fk__record_claim(reload_state, FK__RECORD_LOG_FILE, "") ||
        fstat(STDERR_FILENO, &file) < 0 || !S_ISREG(file.st_mode) || file.st_nlink == 0)
        return 0;
    ssize_t len = readlink("/proc/self/fd/2", path, sizeof path);
    return len <= 0 ? 0
                    : fk__record_add(reload_state, FK__RECORD_LOG_FILE, "", FK__NO_FDS, path,
                                     (size_t)len);
}

int fk__logging_start(fk_log_options options, fk__reload_state *reload_state)
{
    void *memory;

    fk_log_set_options(options);
    fk__log_sink_open();
    int err = fk__region_map(reload_state, "fyke's log", sizeof(fk__log_shared), &memory);
    if (!err)
        fk__log_share(memory);
    return err ? err : record_path(reload_state);
}

/* The master may be root, and others may be able to write the folder, so no link is followed. */
bool fk__logging_reopen(const fk__reload_state *reload_state)
{
    const fk__record *path = fk__record_first(reload_state, FK__RECORD_LOG_FILE);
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
    fk__log_flush(fk_loop_now(loop));
}

void fk__logging_start_timer(fk_loop *loop)
{
    static fk_timer timer; /* a process has one log */
    timer = (fk_timer){ .run = catch_up, .arg = loop };
    fk_timer_start_fixed_delay(loop, &timer, TICK, TICK);
}

void fk__logging_finish(void)
{
    fk__log_flush(FK_NEVER);
}
