/* Starting, restarting and stopping the companion. */
#include "master/companion.h"

#include "lib/base/log.h"
#include "master/process/notify.h"

#include <bsd/string.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_START_TIMEOUT FK_SECONDS(600)
#define DEFAULT_STOP_TIMEOUT FK_SECONDS(60)
#define HURRIED_STOP_TIMEOUT FK_SECONDS(1)

enum { CANNOT_RUN = 127 };

struct saved {
    pid_t pid;
    fk_time started_at, stop_timeout;
    char name[sizeof((fk__companion){ 0 }).name];
    fk__relay_line line;
};

int fk__companion_init(fk__companion *companion, const fk_companion *config, const fk__user *user)
{
    *companion = (fk__companion){ .config = *config, .user = user };
    strlcpy(companion->name, config->name ? config->name : config->argv[0], sizeof companion->name);

    size_t size;
    FILE *stream = open_memstream(&companion->command, &size);
    if (!stream)
        return -ENOMEM;
    const char *folder = config->folder_id ? config->folder_id : config->folder;
    fputs(folder ? folder : "", stream);
    for (const char *const *word = config->argv; *word; word++)
        fprintf(stream, "\n%zu %s", strlen(*word), *word);
    return fclose(stream) == 0 ? 0 : -ENOMEM;
}

int fk__companion_save(const fk__companion *companion, fk__estate *estate)
{
    struct saved saved = { companion->pid, companion->started_at, companion->config.stop_timeout,
                           "", companion->output.line };
    fk__record_fds fds =
        companion->output.loop ? FK__ONE_FD(companion->output.watch.fd) : FK__NO_FDS;
    strlcpy(saved.name, companion->name, sizeof saved.name);
    return !companion->pid || fk__estate_add(estate, FK__RECORD_COMPANION, companion->command, fds,
                                             &saved, sizeof saved)
               ? 0
               : -ENOMEM;
}

static int relay_output(fk__companion *companion, int fd)
{
    companion->output.name = companion->name;
    companion->output.triage = companion->config.triage;
    return fk__relay_open(&companion->output, companion->loop, fd);
}

int fk__companion_restore(fk__companion *wanted, fk__companion *former, const fk__record *record)
{
    const struct saved *saved = (const void *)record->data;
    bool is_wanted = wanted->command && strcmp(wanted->command, record->name) == 0;
    fk__companion *heir = is_wanted ? wanted : former;
    if (!is_wanted) {
        *former = (fk__companion){ .config.stop_timeout = saved->stop_timeout,
                                   .loop = former->loop,
                                   .command = strdup(record->name) };
        strlcpy(former->name, saved->name, sizeof former->name);
        if (strcmp(former->name, wanted->name) == 0)
            former->config.triage = wanted->config.triage;
    }
    heir->pid = saved->pid;
    heir->started_at = saved->started_at;
    heir->output.line = saved->line;
    if (!heir->command)
        return -ENOMEM;
    return record->fds.count > 0 ? relay_output(heir, record->fds.at[0]) : 0;
}

/* The folder comes first: the user may have no right to the path that leads there. */
static int settle_in(const fk__companion *companion)
{
    const char *folder = companion->config.folder;
    if (!folder || chdir(folder) == 0)
        return fk__user_become(companion->user);
    fk_log(FK_LOG_ERROR, "cannot run %s in %s: %s", companion->name, folder, strerror(errno));
    return -errno;
}

/* SIGPIPE stays ignored, so that it can stop in good order when a killed master no longer reads. */
static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGTERM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Any of them may hold a secret. */
static void drop_our_variables(void)
{
    char **kept = environ;
    for (char **variable = environ; variable && *variable; variable++)
        if (strncmp(*variable, "FYKE_", strlen("FYKE_")) != 0)
            *kept++ = *variable;
    if (kept)
        *kept = NULL;
}

/* Standard error is the log again if it returns. */
static void exec_with_output(const char *const *argv, int output)
{
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDONLY) != STDIN_FILENO || dup2(output, STDOUT_FILENO) < 0)
        return;
    closefrom(STDERR_FILENO + 1);

    int log = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (log < 0 || dup2(STDOUT_FILENO, STDERR_FILENO) < 0)
        return;
    execvp(argv[0], (char *const *)argv);
    dup2(log, STDERR_FILENO);
}

/* In a session of its own, Ctrl-C cannot end it while the workers still need it. */
static _Noreturn void become_companion(const fk__companion *companion, pid_t master, int output)
{
    const char *const *argv = companion->config.argv;
    setsid();
    reset_signals();
    drop_our_variables();
    if (settle_in(companion) < 0)
        _exit(CANNOT_RUN);
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* after the change of user, which clears it */
    if (getppid() != master)
        _exit(CANNOT_RUN);

    fk__notify_forget();
    exec_with_output(argv, output);
    fk_log(FK_LOG_ERROR, "cannot run %s: %s", argv[0], strerror(errno));
    _exit(CANNOT_RUN);
}

/* Returns its pid, or -errno. */
static pid_t fork_companion(fk__companion *companion)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;

    pid_t master = getpid();
    int err = relay_output(companion, ends[0]);
    pid_t pid = err ? -1 : fork();
    if (pid == 0)
        become_companion(companion, master, ends[1]);
    if (pid < 0) {
        pid = err ? err : -errno;
        fk__relay_close(&companion->output);
    }
    close(ends[1]);
    return pid;
}

fk_time fk__companion_keep_running(fk__companion *companion, fk_time now)
{
    if (!companion->config.argv || companion->pid)
        return FK_NEVER;
    if (now < companion->backoff.not_before)
        return companion->backoff.not_before;

    pid_t pid = fork_companion(companion);
    if (pid < 0) {
        fk_log(FK_LOG_ERROR, "cannot start %s: %s", companion->name, strerror(-pid));
        companion->failed = true;
        fk__backoff_note(&companion->backoff, now, 0);
        return companion->backoff.not_before;
    }
    companion->pid = pid;
    companion->started_at = now;
    return FK_NEVER;
}

int fk__companion_poll(fk__companion *companion, fk_time now)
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

fk_time fk__companion_stop(fk__companion *companion, fk_time now, bool hurry)
{
    if (!companion->pid)
        return FK_NEVER;
    if (!companion->kill_at) {
        fk_time timeout = companion->config.stop_timeout;
        companion->kill_at = fk_time_after(now, timeout ? timeout : DEFAULT_STOP_TIMEOUT);
        kill(companion->pid, SIGTERM);
        kill(companion->pid, SIGCONT);
    }
    if (hurry)
        companion->kill_at = MIN(companion->kill_at, now + HURRIED_STOP_TIMEOUT);
    if (now < companion->kill_at)
        return companion->kill_at;
    kill(companion->pid, SIGKILL);
    return FK_NEVER;
}

void fk__companion_reap(fk__companion *companion, pid_t pid, int status, fk_time now)
{
    if (pid != companion->pid)
        return;

    char fate[FK__FATE_SIZE];
    bool obeyed = status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    fk__relay_close(&companion->output);
    fk__log_always(companion->kill_at && obeyed ? FK_LOG_DEBUG : FK_LOG_ERROR, "%s (pid %d) %s",
                   companion->name, pid, fk__child_fate(status, fate));
    kill(-pid, SIGKILL); /* whatever it left in its group */
    companion->pid = 0;
    companion->failed = true;
    fk__backoff_note(&companion->backoff, now, now - companion->started_at);
}
