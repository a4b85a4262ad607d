/*
 * A reload replaces the running program and its settings with those on disk. The master keeps its
 * pid, no listener closes, and a failure at any step leaves the old version serving.
 *
 * 1. Trial. The master forks and execs the binary on disk. That child reads the settings, binds any
 *    new address, gets one worker ready and exits. It is given none of the server's sockets or
 *    shared memory, so it cannot disturb the server. Most mistakes end here, at no cost to any
 * client.
 *
 * 2. Exec. The master adds its workers, listeners, companion and waiting connections to the reload
 *    state (process/reload_state.h), and execs the binary in its own process. The new master starts
 *    in fk_serve() like any other, finds the reload state, and takes all of that over. The old
 *    workers serve throughout, while new connections wait in the backlog.
 *
 * 3. Replacement. If the companion's command has changed, the new one starts first. Then the
 *    supervisor replaces the workers one at a time, and each passes its shards and then its
 *    connections on. When every slot has a new worker the generation is committed: new listeners
 *    accept, removed ones close, and the records that the new master has not claimed are released.
 *
 * 4. Undo. Until that commit, the reload state holds all that the old generation needs: its binary
 *    as an open descriptor, copies of its configuration files, its listeners and its regions. If
 *    step 2 or 3 fails, the new master execs that binary. It takes over in the same way, and
 *    replaces any new workers. An undo has no trial, and cannot itself be undone.
 */
#include "master/reload.h"

#include "lib/base/log.h"
#include "lib/metrics/registry.h"
#include "lib/metrics/standard.h"
#include "master/master.h"
#include "master/process/pid_file.h"
#include "master/process/systemd.h"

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

#define COMPANION_POLL_INTERVAL FK_MS(10)
#define TRIAL_TIMEOUT_WITHOUT_WATCHDOG FK_SECONDS(60)

enum { TRIAL_OUTPUT_SIZE = 16 * 1024 };

/* The trial process. */

/* The seal bounds what a trial can write. */
static int open_trial_output(void)
{
    int fd = memfd_create("fyke-trial", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    if (ftruncate(fd, TRIAL_OUTPUT_SIZE) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) == 0)
        return fd;
    int err = -errno;
    close(fd);
    return err;
}

/*
 * The trial sees the records, so it knows which addresses the server has. Of their descriptors it
 * gets only the working folder and the application's own. It makes its own shared regions.
 */
static void isolate_trial(fk__reload_state *reload_state)
{
    fk__record *record;
    TAILQ_FOREACH (record, reload_state, link) {
        record->claimed = record->kind != FK__RECORD_REGION;
        if (record->kind != FK__RECORD_START_PATH && record->kind != FK__RECORD_KEPT)
            record->fds = FK__NO_FDS;
    }
    fk__reload_state_release(reload_state, false);
}

static _Noreturn void exec_trial(fk__reload_state *reload_state, int output)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    isolate_trial(reload_state);
    int err = fk__reload_state_exec(reload_state, FK__START_TRIAL, -1);
    dprintf(output, "cannot run %s: %s\n", fk__reload_state_binary_path(reload_state),
            strerror(-err));
    _exit(EXIT_FAILURE);
}

static int fork_trial(fk__trial *trial, fk__reload_state *reload_state)
{
    if (stat(fk__reload_state_binary_path(reload_state), &trial->binary) < 0)
        return -errno;
    trial->output = open_trial_output();
    if (trial->output < 0)
        return trial->output;

    fflush(NULL);
    pid_t pid = fork();
    if (pid == 0)
        exec_trial(reload_state, trial->output);
    int err = pid < 0 ? -errno : 0;
    if (err)
        close(trial->output);
    else
        trial->pid = pid;
    return err;
}

void fk__trial_kill(const fk__trial *trial)
{
    if (trial->pid)
        kill(trial->pid, SIGKILL);
}

/* A trial logs only errors, so its first line is the reason. The log's prefix is cut off. */
static void describe_trial_failure(fk__trial *trial, int status)
{
    char output[sizeof trial->failure] = "";
    char description[FK__EXIT_TEXT_SIZE];
    if (pread(trial->output, output, sizeof output - 1, 0) < 0)
        *output = '\0';
    char *line = output + strspn(output, "\n");
    line[strcspn(line, "\n")] = '\0';
    const char *prefix_end = isdigit((unsigned char)*line) ? strstr(line, "] ") : NULL;
    const char *message = prefix_end ? prefix_end + strlen("] ") : line;

    if (*message)
        snprintf(trial->failure, sizeof trial->failure, "%s", message);
    else
        snprintf(trial->failure, sizeof trial->failure, "on trial, the new program %s",
                 trial->timed_out ? "did not get ready in time"
                                  : fk__describe_exit(status, description));
}

void fk__trial_reap(fk__trial *trial, pid_t pid, int status)
{
    if (pid != trial->pid)
        return;
    kill(-pid, SIGKILL); /* any children left in its process group */
    if (!WIFEXITED(status) || WEXITSTATUS(status) != FK__TRIAL_PASSED)
        describe_trial_failure(trial, status);
    close(trial->output);
    trial->pid = 0;
}

/* Whether the file at `path` is still the one that was tried. */
static bool was_tried(const fk__trial *trial, const char *path)
{
    struct stat now;
    const struct stat *then = &trial->binary;
    return stat(path, &now) == 0 && now.st_dev == then->st_dev && now.st_ino == then->st_ino &&
           now.st_ctim.tv_sec == then->st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == then->st_ctim.tv_nsec;
}

/* Saving and restoring what is running. Each part of the master has its own kind of record. */

/* Adds the transient records, and changes nothing else. Returns 0 or -ENOMEM. */
static int save_master(fk_master *master)
{
    fk__reload_state *reload_state = &master->reload_state;
    bool failed = fk__record_add(reload_state, FK__RECORD_PERSISTENT, "", FK__NO_FDS,
                                 &master->persistent, sizeof master->persistent) ||
                  fk__endpoints_save(&master->endpoints, reload_state) ||
                  fk__companion_save(&master->companion, reload_state) ||
                  fk__companion_save(&master->old_companion, reload_state) ||
                  fk__supervisor_save(&master->supervisor, reload_state) ||
                  fk__dispatch_save(&master->dispatcher, reload_state);
    return failed ? -ENOMEM : 0;
}

/* After a failure the records are still intact, so that an undo can use them. */
static int restore_master(fk_master *master)
{
    fk__reload_state *reload_state = &master->reload_state;
    int err = fk__supervisor_restore(&master->supervisor, reload_state);
    FK__EACH_RECORD (record, reload_state, FK__RECORD_COMPANION)
        err = err ? err : fk__companion_restore(&master->companion, &master->old_companion, record);
    if (!err)
        err = fk__dispatch_restore(&master->dispatcher, reload_state);
    return err ? err
               : fk__endpoints_restore(&master->endpoints, reload_state, master->loop,
                                       &master->dispatcher);
}

/* Generations. The records of a generation's binary and files are named for its number. */

static fk__record *claim_committed(fk_master *master, fk__record_kind kind)
{
    char name[16];
    snprintf(name, sizeof name, "%u", master->persistent.committed);
    return fk__record_claim(&master->reload_state, kind, name);
}

fk_bytes fk__reload_load_persistent(fk_master *master)
{
    const fk__record *record = fk__record_first(&master->reload_state, FK__RECORD_PERSISTENT);
    if (record)
        memcpy(&master->persistent, record->data, sizeof master->persistent);
    if (fk__is_new_master(master))
        fk_log_set_options((fk_log_options){ FK_LOG_INFO, master->persistent.log_format, false });
    if (master->start != FK__START_UNDO)
        return (fk_bytes){ 0 };
    claim_committed(master, FK__RECORD_BINARY);
    const fk__record *copies = claim_committed(master, FK__RECORD_CONFIG);
    return fk_view(copies->data, copies->size);
}

/* An open binary can be run again even after another file has taken its path. */
static int record_generation(fk_master *master)
{
    const fk__file_copies *copies = &master->settings.copies;
    char name[16];
    snprintf(name, sizeof name, "%u", master->spawn.generation);
    int err = fk__record_add(&master->reload_state, FK__RECORD_CONFIG, name, FK__NO_FDS,
                             copies->bytes, copies->size);
    if (err)
        return err;
    int fd = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    return fd < 0 ? -errno : fk__record_add_fd(&master->reload_state, FK__RECORD_BINARY, name, fd);
}

int fk__reload_enter_generation(fk_master *master)
{
    fk__persistent_state *persistent = &master->persistent;
    fk__settings *settings = &master->settings;
    if (master->start != FK__START_FRESH && settings->user.uid != persistent->user) {
        fk_log(FK_LOG_ERROR, "a change of --user takes a restart");
        return -EINVAL;
    }
    persistent->user = settings->user.uid;

    /* The result of scaling lasts until --workers changes, or --memory is too small for it. */
    if (settings->workers_configured == persistent->workers_configured &&
        fk__settings_memory_suffices(settings, persistent->workers))
        settings->workers = persistent->workers;

    bool is_undo = master->start == FK__START_UNDO;
    master->spawn.generation = is_undo ? persistent->committed : ++persistent->latest;
    int err = is_undo ? 0 : record_generation(master);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot keep hold of /proc/self/exe: %s", strerror(-err));
    return err;
}

/* The point of no return: whatever only other generations needed is released. */
static void commit_generation(fk_master *master)
{
    master->persistent.committed = master->spawn.generation;
    FK__STORE(fk__metrics()->segment->generation, master->persistent.committed);
    master->persistent.workers_configured = master->settings.workers_configured;
    master->persistent.log_format = (fk_log_format)master->settings.log_format;
    master->reload = FK__RELOAD_IDLE;
    fk__placement_commit(&master->shards);
    fk__endpoints_update_socket_files(&master->endpoints, &master->reload_state, &master->settings);
    fk__pid_file_remove(&master->reload_state, false);
    fk__reload_state_release(&master->reload_state, false);
}

/* Switches to this generation's listeners and number of workers, and commits it. */
static int switch_over(fk_master *master)
{
    int err = fk__endpoints_open_all(&master->endpoints, master->loop, &master->dispatcher);
    if (!err) {
        fk__endpoints_log_new(&master->endpoints);
        fk__supervisor_resize(&master->supervisor);
        master->supervisor.unbalanced = true;
        commit_generation(master);
    }
    return err;
}

static void start_replacing_workers(fk_master *master)
{
    fk__supervisor_replace_old(&master->supervisor);
    master->reload = FK__RELOAD_WORKERS;
}

int fk__reload_take_over(fk_master *master)
{
    int err = fk__is_new_master(master) ? restore_master(master) : 0;
    if (err)
        return err;
    fk__reload_state_drop_transient(&master->reload_state);
    if (!fk__is_new_master(master)) {
        commit_generation(master);
        return 0;
    }

    master->phase = FK__RUNNING;
    if (master->start == FK__START_UNDO) {
        fk_counter_add(&fk__standard[FK__RELOADS_FAILED], 1);
        fk_gauge_set(&fk__standard[FK__LAST_RELOAD_FAILED], 1);
        fk__supervisor_replace_old(&master->supervisor);
        return switch_over(master);
    }
    if (master->companion.pid)
        start_replacing_workers(master);
    else
        master->reload = FK__RELOAD_COMPANION;
    return 0;
}

/* Failure and undo. */

/*
 * A failure after the exec is counted by the restored old program, since a new master may have no
 * counters yet.
 */
static void report_failure(fk_master *master, const char *reason)
{
    fk_counter_add(&fk__standard[FK__RELOADS_FAILED], master->reload == FK__RELOAD_TRIAL);
    fk_gauge_set(&fk__standard[FK__LAST_RELOAD_FAILED], 1);
    fk__log_always(FK_LOG_ERROR, "reload failed: %s", reason);
    fk__notify_reload_failed(reason);
    fk__control_server_reload_ended(&master->reload_state, reason);
    master->reload = FK__RELOAD_IDLE;
}

/* `err` is the result of saving the master. Returns only on failure, having logged why. */
static void exec_old_program(fk_master *master, int err)
{
    const fk__record *binary = claim_committed(master, FK__RECORD_BINARY);
    if (!err)
        err = binary
                  ? fk__reload_state_exec(&master->reload_state, FK__START_UNDO, binary->fds.at[0])
                  : -EPROTO;
    fk_log(FK_LOG_ERROR, "cannot go back to the former program: %s", strerror(-err));
}

/* The transient records are still those that the old master saved. */
void fk__reload_abort(fk_master *master)
{
    report_failure(master, "the new program could not take over, so the former one does");
    exec_old_program(master, 0);
}

/*
 * If the old program cannot be run, this generation is committed and keeps trying to start its
 * workers.
 */
static void undo(fk_master *master, const char *reason)
{
    report_failure(master, reason);
    exec_old_program(master, save_master(master));
    fk__reload_state_drop_transient(&master->reload_state);
    fk__supervisor_replace_old(&master->supervisor);
    switch_over(master);
}

/* The steps, in order. */

static void start_trial(fk_master *master, fk_time now)
{
    fk__trial *trial = &master->trial;
    fk_time watchdog = master->settings.watchdog_timeout;
    *trial =
        (fk__trial){ .deadline = watchdog ? fk_time_after(fk_time_after(now, watchdog), watchdog)
                                          : now + TRIAL_TIMEOUT_WITHOUT_WATCHDOG };
    master->persistent.reload_wanted = false;
    master->persistent.workers = master->settings.workers;
    master->reload = FK__RELOAD_TRIAL;
    fk__notify_reloading();
    fk__control_server_reload_began(&master->reload_state);

    int err = save_master(master);
    if (err)
        report_failure(master, strerror(-err));
    else if ((err = fork_trial(trial, &master->reload_state)))
        snprintf(trial->failure, sizeof trial->failure, "cannot run %s: %s",
                 fk__reload_state_binary_path(&master->reload_state), strerror(-err));
    fk__reload_state_drop_transient(&master->reload_state);
}

static fk_time enforce_trial_deadline(fk__trial *trial, fk_time now)
{
    if (now < trial->deadline)
        return trial->deadline;
    trial->timed_out = true;
    fk__trial_kill(trial);
    return FK_NEVER;
}

static void exec_new_program(fk_master *master)
{
    int err = save_master(master);
    if (!err)
        err = fk__reload_state_exec(&master->reload_state, FK__START_RELOAD, -1);
    fk__reload_state_drop_transient(&master->reload_state);
    report_failure(master, strerror(-err));
}

static void finish_trial(fk_master *master)
{
    if (*master->trial.failure) {
        report_failure(master, master->trial.failure);
    } else if (was_tried(&master->trial, fk__reload_state_binary_path(&master->reload_state))) {
        exec_new_program(master);
    } else {
        /* The binary changed during the trial, so the new one gets a trial of its own. */
        master->persistent.reload_wanted = true;
        master->reload = FK__RELOAD_IDLE;
    }
}

static void await_companion(fk_master *master, fk_time now)
{
    int err = fk__companion_check_ready(&master->companion, now);
    if (err == 0)
        start_replacing_workers(master);
    else if (err != -EAGAIN)
        undo(master, "the new companion did not get ready");
}

static void report_success(fk_master *master)
{
    fk__control_server_reload_ended(&master->reload_state, NULL);
    fk_counter_add(&fk__standard[FK__RELOADS_DONE], 1);
    fk_log(FK_LOG_INFO, "reload finished");
    fk__notify_ready();
}

static void await_workers(fk_master *master)
{
    const char *shard_failure = fk__placement_failure(&master->shards);
    if (master->supervisor.failed_starts > 0)
        undo(master, "a new worker did not get ready");
    else if (shard_failure)
        undo(master, shard_failure);
    else if (!fk__supervisor_is_replaced(&master->supervisor))
        return;
    else if (switch_over(master) < 0)
        undo(master, "a new listener could not be opened");
    else
        report_success(master);
}

fk_time fk__reload_advance(fk_master *master, fk_time now)
{
    fk__reload_step step = master->reload;

    /* A master can track only one old companion, so a reload waits until the last one is gone. */
    if (step == FK__RELOAD_IDLE && (!master->persistent.reload_wanted || master->old_companion.pid))
        return FK_NEVER;
    if (step == FK__RELOAD_TRIAL && master->trial.pid)
        return enforce_trial_deadline(&master->trial, now);

    if (step == FK__RELOAD_IDLE)
        start_trial(master, now);
    else if (step == FK__RELOAD_TRIAL)
        finish_trial(master);
    else if (step == FK__RELOAD_COMPANION)
        await_companion(master, now);
    else
        await_workers(master);

    if (master->reload != step)
        return now;
    return step == FK__RELOAD_COMPANION ? now + COMPANION_POLL_INTERVAL : FK_NEVER;
}
