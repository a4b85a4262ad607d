/*
 * The companion is a helper process, such as the private Redis, that the master runs beside its
 * workers. This file starts, restarts and stops it, logs its output, and carries it across a
 * reload.
 */
#include "master/companion.h"

#include "lib/base/log.h"
#include "master/process/signals.h"
#include "master/process/systemd.h"

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/*
 * On close, read at most 64 KiB (one default pipe), so that a grandchild that keeps writing cannot
 * stall the master.
 */
enum { READ_SIZE = 4096, FINAL_READS = 16 };

static void end_line(fk__companion *companion)
{
    fk__output_line *line = &companion->line;
    const char *text = line->text;
    if (line->len > 0 && line->text[line->len - 1] == '\r')
        line->len--;
    line->text[line->len] = '\0';
    line->len = 0;
    if (!*text)
        return;
    fk_log_level level = companion->config.triage ? companion->config.triage(&text) : FK_LOG_INFO;
    fk__log_always(level, "%s: %s", companion->name, text);
}

/* Logs each line that one read completes. A line that is too long is split. */
static ssize_t read_output(fk__companion *companion)
{
    fk__output_line *line = &companion->line;
    char bytes[READ_SIZE];
    ssize_t len = read(companion->output.fd, bytes, sizeof bytes);
    for (ssize_t i = 0; i < len; i++) {
        if (bytes[i] == '\n' || line->len == sizeof line->text - 1)
            end_line(companion);
        if (bytes[i] != '\n' && bytes[i] != '\0')
            line->text[line->len++] = bytes[i];
    }
    return len;
}

/* Logs what is left in the pipe, and closes it if it is open. */
static void close_output(fk__companion *companion)
{
    if (!companion->output.ready)
        return;
    for (int i = 0; i < FINAL_READS && read_output(companion) > 0; i++)
        continue;
    end_line(companion);
    fk_watch_set(companion->loop, &companion->output, 0);
    close(companion->output.fd);
    companion->output.ready = NULL;
}

static void on_output(void *companion, unsigned events)
{
    (void)events;
    if (read_output(companion) == 0)
        close_output(companion);
}

/* Takes ownership of `fd`, the pipe's read end, and closes it on failure. */
static int watch_output(fk__companion *companion, int fd)
{
    companion->output = (fk_watch){ .ready = on_output, .arg = companion, .fd = fd };
    int err = fcntl(fd, F_SETFL, O_NONBLOCK) < 0
                  ? -errno
                  : fk_watch_set(companion->loop, &companion->output, FK_READABLE);
    if (err) {
        close(fd);
        companion->output.ready = NULL;
    }
    return err;
}

#define DEFAULT_START_TIMEOUT FK_SECONDS(600)
#define DEFAULT_STOP_TIMEOUT FK_SECONDS(60)
#define SHORT_STOP_TIMEOUT FK_SECONDS(1)

enum { CANNOT_RUN = 127 };

/* The companion's record in the reload state. The record's name is the companion's `identity`. */
struct saved_companion {
    pid_t pid;
    fk_time started_at, stop_timeout;
    char name[sizeof((fk__companion){ 0 }).name];
    fk__output_line line;
};

static const char *folder_id(const fk_companion *config)
{
    return config->folder_id ? config->folder_id : config->folder ? config->folder : "";
}

int fk__companion_init(fk__companion *companion, const fk_companion *config, const fk__user *user,
                       const char *variable_prefix)
{
    *companion =
        (fk__companion){ .config = *config, .user = user, .variable_prefix = variable_prefix };
    strlcpy(companion->name, config->name ? config->name : config->argv[0], sizeof companion->name);

    size_t size;
    FILE *stream = open_memstream(&companion->identity, &size);
    if (!stream)
        return -ENOMEM;
    fputs(folder_id(config), stream);
    for (const char *const *word = config->argv; *word; word++)
        fprintf(stream, "\n%zu %s", strlen(*word), *word);
    return fclose(stream) == 0 ? 0 : -ENOMEM;
}

int fk__companion_save(const fk__companion *companion, fk__reload_state *reload_state)
{
    struct saved_companion saved = { companion->pid, companion->started_at,
                                     companion->config.stop_timeout, "", companion->line };
    fk__record_fds fds = companion->output.ready ? FK__ONE_FD(companion->output.fd) : FK__NO_FDS;
    strlcpy(saved.name, companion->name, sizeof saved.name);
    return companion->pid ? fk__record_add(reload_state, FK__RECORD_COMPANION, companion->identity,
                                           fds, &saved, sizeof saved)
                          : 0;
}

/* An identity is the folder, and then a line for each argument. */
static bool is_same_companion(const fk__companion *configured, const char *identity)
{
    if (!configured->identity)
        return false;
    if (!configured->config.one_per_folder)
        return strcmp(configured->identity, identity) == 0;
    size_t len = strlen(folder_id(&configured->config));
    return strncmp(configured->identity, identity, len + strlen("\n")) == 0;
}

int fk__companion_restore(fk__companion *configured, fk__companion *old, const fk__record *record)
{
    const struct saved_companion *saved = (const void *)record->data;
    bool is_configured = is_same_companion(configured, record->name);
    fk__companion *owner = is_configured ? configured : old;
    if (!is_configured) {
        *old = (fk__companion){ .config.stop_timeout = saved->stop_timeout, .loop = old->loop };
        strlcpy(old->name, saved->name, sizeof old->name);
        if (strcmp(old->name, configured->name) == 0)
            old->config.triage = configured->config.triage;
    }
    /* It keeps the identity that it started with, by which an undo recognises it. */
    free(owner->identity);
    owner->identity = strdup(record->name);
    owner->pid = saved->pid;
    owner->started_at = saved->started_at;
    owner->line = saved->line;
    if (!owner->identity)
        return -ENOMEM;
    return record->fds.count > 0 ? watch_output(owner, record->fds.at[0]) : 0;
}

/* chdir() first: the unprivileged user may not be allowed to traverse the folder's path. */
static int chdir_and_drop_privileges(const fk__companion *companion)
{
    const char *folder = companion->config.folder;
    if (!folder || chdir(folder) == 0)
        return fk__user_become(companion->user);
    fk_log(FK_LOG_ERROR, "cannot run %s in %s: %s", companion->name, folder, strerror(errno));
    return -1;
}

/* Any of these variables may hold a secret. */
static void unset_variables(const char *prefix)
{
    char **kept = environ;
    for (char **variable = environ; variable && *variable; variable++)
        if (strncmp(*variable, prefix, strlen(prefix)) != 0)
            *kept++ = *variable;
    if (kept)
        *kept = NULL;
}

/* If the exec fails, standard error is the master's log again, and errno says why. */
static void exec_with_output(const char *const *argv, int input, int output)
{
    if (dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0)
        return;
    closefrom(STDERR_FILENO + 1);

    int log = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (log < 0 || dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
        return;
    execvp(argv[0], (char *const *)argv);
    dup2(log, STDERR_FILENO);
}

/*
 * Runs in the child. setsid() keeps Ctrl-C from ending the companion while workers still need it.
 */
static _Noreturn void become_companion(const fk__companion *companion, pid_t master, int input,
                                       int output)
{
    const char *const *argv = companion->config.argv;
    setsid();
    fk__signals_reset_for_companion();
    unset_variables("FYKE_");
    unset_variables(companion->variable_prefix);
    if (chdir_and_drop_privileges(companion) < 0)
        _exit(CANNOT_RUN);
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* after the change of user, which clears it */
    if (getppid() != master)
        _exit(CANNOT_RUN);

    fk__notify_unset();
    exec_with_output(argv, input, output);
    fk_log(FK_LOG_ERROR, "cannot run %s: %s", argv[0], strerror(errno));
    _exit(CANNOT_RUN);
}

/* Returns its pid, or -errno. */
static pid_t fork_companion(fk__companion *companion, int input)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;

    pid_t master = getpid();
    int err = watch_output(companion, ends[0]);
    pid_t pid = err ? -1 : fork();
    if (pid == 0)
        become_companion(companion, master, input, ends[1]);
    if (pid < 0) {
        pid = err ? err : -errno;
        close_output(companion);
    }
    close(ends[1]);
    return pid;
}

/* Returns its pid, or -errno. */
static pid_t start(fk__companion *companion)
{
    const fk_companion *config = &companion->config;
    int fd = memfd_create("fyke-companion", MFD_CLOEXEC);
    FILE *input = fd < 0 ? NULL : fdopen(fd, "w");
    if (!input) {
        int err = -errno;
        if (fd >= 0)
            close(fd);
        return err;
    }
    if (config->put_input)
        config->put_input(input, config->arg);
    pid_t pid =
        ferror(input) || fseek(input, 0, SEEK_SET) < 0 ? -EIO : fork_companion(companion, fd);
    fclose(input);
    return pid;
}

static fk_time monitor(fk__companion *companion, fk_time now)
{
    const fk_companion *config = &companion->config;
    if (!config->monitor)
        return FK_NEVER;
    if (now >= companion->monitor_at)
        companion->monitor_at = fk_time_after(now, config->monitor(config->arg));
    return companion->monitor_at;
}

fk_time fk__companion_keep_running(fk__companion *companion, fk_time now)
{
    if (!companion->config.argv)
        return FK_NEVER;
    if (companion->pid)
        return monitor(companion, now);
    if (now < companion->backoff.not_before)
        return companion->backoff.not_before;

    pid_t pid = start(companion);
    if (pid < 0) {
        fk_log(FK_LOG_ERROR, "cannot start %s: %s", companion->name, strerror(-pid));
        companion->failed = true;
        fk__backoff_fail(&companion->backoff, now, 0);
        return companion->backoff.not_before;
    }
    companion->pid = pid;
    companion->started_at = companion->monitor_at = now;
    return monitor(companion, now);
}

int fk__companion_check_ready(fk__companion *companion, fk_time now)
{
    const fk_companion *config = &companion->config;
    if (companion->failed)
        return -ESRCH;
    if (!config->is_ready || (companion->pid && config->is_ready(config->arg)))
        return 0;

    fk_time timeout = config->start_timeout ? config->start_timeout : DEFAULT_START_TIMEOUT;
    if (!companion->pid || now - companion->started_at < timeout)
        return -EAGAIN;
    fk_log(FK_LOG_ERROR, "%s was not ready after %g s", companion->name, (double)timeout / 1e9);
    return -ESRCH;
}

fk_time fk__companion_stop(fk__companion *companion, fk_time now, bool urgent)
{
    if (!companion->pid)
        return FK_NEVER;
    if (!companion->kill_at) {
        fk_time timeout = companion->config.stop_timeout;
        companion->kill_at = fk_time_after(now, timeout ? timeout : DEFAULT_STOP_TIMEOUT);
        kill(companion->pid, SIGTERM);
        kill(companion->pid, SIGCONT);
    }
    if (urgent)
        companion->kill_at = MIN(companion->kill_at, now + SHORT_STOP_TIMEOUT);
    if (now < companion->kill_at)
        return companion->kill_at;
    kill(companion->pid, SIGKILL);
    return FK_NEVER;
}

void fk__companion_reap(fk__companion *companion, pid_t pid, int status, fk_time now)
{
    if (pid != companion->pid)
        return;

    char description[FK__EXIT_TEXT_SIZE];
    bool is_clean = status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    close_output(companion);
    fk__log_always(companion->kill_at && is_clean ? FK_LOG_DEBUG : FK_LOG_ERROR, "%s (pid %d) %s",
                   companion->name, pid, fk__describe_exit(status, description));
    kill(-pid, SIGKILL); /* any children left in its process group */
    companion->pid = 0;
    companion->failed = true;
    fk__backoff_fail(&companion->backoff, now, now - companion->started_at);
}
