/* Starting, restarting and stopping the companion. */
#include "master/companion.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_START_TIMEOUT FK_SECONDS(600)
#define DEFAULT_STOP_TIMEOUT FK_SECONDS(60)
#define HURRIED_STOP_TIMEOUT FK_SECONDS(1)

enum { CANNOT_RUN = 127 };

static void reset_signals(void)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* In a session of its own, Ctrl-C cannot end it while the workers still need it. */
static _Noreturn void become_companion(const char *const *argv, pid_t master)
{
    setsid();
    reset_signals();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != master)
        _exit(CANNOT_RUN);

    closefrom(STDERR_FILENO + 1);
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDONLY) == STDIN_FILENO && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0)
        execvp(argv[0], (char *const *)argv);
    fk_log(FK_LOG_ERROR, "cannot run %s: %s", argv[0], strerror(errno));
    _exit(CANNOT_RUN);
}

fk_time fk__companion_keep_running(fk__companion *companion, fk_time now)
{
    if (!companion->config.argv || companion->pid)
        return FK_NEVER;
    if (now < companion->backoff.not_before)
        return companion->backoff.not_before;

    pid_t master = getpid();
    pid_t pid = fork();
    if (pid == 0)
        become_companion(companion->config.argv, master);
    if (pid < 0) {
        fk_log(FK_LOG_ERROR, "cannot start %s: %s", companion->config.name, strerror(errno));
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
    fk_log(FK_LOG_ERROR, "%s was not ready after %g s", config->name, (double)timeout / 1e9);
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
    fk_log(companion->kill_at && obeyed ? FK_LOG_DEBUG : FK_LOG_ERROR, "%s (pid %d) %s",
           companion->config.name, pid, fk__child_fate(status, fate));
    kill(-pid, SIGKILL); /* whatever it left in its group */
    companion->pid = 0;
    companion->failed = true;
    fk__backoff_note(&companion->backoff, now, now - companion->started_at);
}
