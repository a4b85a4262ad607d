/* The trial's log goes to a small memfd, and its first line is the reason for a failure. */
#include "master/estate/trial.h"

#include "master/estate/origin.h"
#include "master/process/child.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OUTPUT_SIZE = 16 * 1024 };

static int open_output(void)
{
    int fd = memfd_create("fyke-trial", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    if (ftruncate(fd, OUTPUT_SIZE) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) == 0)
        return fd;
    int err = -errno;
    close(fd);
    return err;
}

/* With regions of its own and no listening socket, it has no way to disturb the server. */
static void withhold_possessions(fk__estate *estate)
{
    fk__record *record;
    TAILQ_FOREACH (record, estate, link) {
        record->claimed = record->kind != FK__RECORD_REGION;
        if (record->kind != FK__RECORD_ORIGIN && record->kind != FK__RECORD_KEPT)
            record->fds = FK__NO_FDS;
    }
    fk__estate_release(estate, false);
}

static _Noreturn void become_trial(fk__estate *estate, int output)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    withhold_possessions(estate);
    int err = fk__origin_exec(estate, FK__TRIAL, -1);
    dprintf(output, "cannot run %s: %s\n", fk__origin_path(estate), strerror(-err));
    _exit(EXIT_FAILURE);
}

static int fork_trial(fk__trial *trial, fk__estate *estate)
{
    if (stat(fk__origin_path(estate), &trial->binary) < 0)
        return -errno;
    trial->output = open_output();
    if (trial->output < 0)
        return trial->output;

    fflush(NULL);
    pid_t pid = fork();
    if (pid == 0)
        become_trial(estate, trial->output);
    int err = pid < 0 ? -errno : 0;
    if (err)
        close(trial->output);
    else
        trial->pid = pid;
    return err;
}

void fk__trial_start(fk__trial *trial, fk__estate *estate, fk_time deadline)
{
    *trial = (fk__trial){ .deadline = deadline };
    int err = fork_trial(trial, estate);
    if (err)
        snprintf(trial->failure, sizeof trial->failure, "cannot run %s: %s",
                 fk__origin_path(estate), strerror(-err));
}

void fk__trial_kill(const fk__trial *trial)
{
    if (trial->pid)
        kill(trial->pid, SIGKILL);
}

fk_time fk__trial_watch(fk__trial *trial, fk_time now)
{
    if (now < trial->deadline)
        return trial->deadline;
    trial->overdue = true;
    fk__trial_kill(trial);
    return FK_NEVER;
}

/* Without the time, level and process id that a line of the log starts with. */
static const char *first_message(int output, char *text, size_t size)
{
    ssize_t len = pread(output, text, size - 1, 0);
    text[len > 0 ? len : 0] = '\0';
    text += strspn(text, "\n");
    text[strcspn(text, "\n")] = '\0';
    const char *prefix_end = isdigit((unsigned char)*text) ? strstr(text, "] ") : NULL;
    return prefix_end ? prefix_end + strlen("] ") : text;
}

static void explain(fk__trial *trial, int status)
{
    char text[sizeof trial->failure];
    char fate[FK__FATE_SIZE];
    const char *message = first_message(trial->output, text, sizeof text);
    if (*message)
        snprintf(trial->failure, sizeof trial->failure, "%s", message);
    else
        snprintf(trial->failure, sizeof trial->failure, "on trial, the new program %s",
                 trial->overdue ? "did not get ready in time" : fk__child_fate(status, fate));
}

void fk__trial_reap(fk__trial *trial, pid_t pid, int status)
{
    if (pid != trial->pid)
        return;
    kill(-pid, SIGKILL); /* whatever it left in its group */
    if (!WIFEXITED(status) || WEXITSTATUS(status) != FK__TRIAL_PASSED)
        explain(trial, status);
    close(trial->output);
    trial->pid = 0;
}

bool fk__trial_was_of(const fk__trial *trial, const char *path)
{
    struct stat now;
    const struct stat *then = &trial->binary;
    return stat(path, &now) == 0 && now.st_dev == then->st_dev && now.st_ino == then->st_ino &&
           now.st_ctim.tv_sec == then->st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == then->st_ctim.tv_nsec;
}
