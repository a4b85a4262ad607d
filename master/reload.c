/*
 * Until every seat has a new worker, the estate keeps all that the generation in force needs: its
 * binary, copies of its files, its listeners and its regions. So a reload that fails after the
 * exec is undone by another exec.
 */
#include "master/reload.h"

#include "lib/base/log.h"
#include "lib/metrics/registry.h"
#include "lib/metrics/standard.h"
#include "master/estate/pid_file.h"
#include "master/listeners/socket_files.h"
#include "master/process/notify.h"
#include "master/saved.h"
#include "master/state.h"

#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define POLL_INTERVAL FK_MS(10)
#define TRIAL_TIMEOUT_WITHOUT_WATCHDOG FK_SECONDS(60)

struct name {
    char text[16];
};

static struct name name_of(uint32_t generation)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%u", generation);
    return name;
}

static fk__record *claim_in_force(fk_master *master, fk__record_kind kind)
{
    return fk__estate_claim(&master->estate, kind, name_of(master->ledger.in_force).text);
}

fk_bytes fk__reload_open_ledger(fk_master *master)
{
    const fk__record *ledger = fk__estate_first(&master->estate, FK__RECORD_LEDGER);
    if (ledger)
        memcpy(&master->ledger, ledger->data, sizeof master->ledger);
    if (fk__is_heir(master))
        fk_log_set_options((fk_log_options){ FK_LOG_INFO, master->ledger.log_format, false });
    if (master->start != FK__REVERT)
        return (fk_bytes){ 0 };
    claim_in_force(master, FK__RECORD_BINARY);
    const fk__record *copies = claim_in_force(master, FK__RECORD_CONFIG);
    return fk_view(copies->data, copies->size);
}

/* The open binary can be run again even when another has taken its path. */
static int record_generation(fk_master *master)
{
    const fk__copies *copies = &master->settings.copies;
    struct name name = name_of(master->blueprint.generation);
    if (!fk__estate_add(&master->estate, FK__RECORD_CONFIG, name.text, FK__NO_FDS, copies->bytes,
                        copies->size))
        return -ENOMEM;
    int fd = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (fk__estate_add(&master->estate, FK__RECORD_BINARY, name.text, FK__ONE_FD(fd), NULL, 0))
        return 0;
    close(fd);
    return -ENOMEM;
}

int fk__reload_enter_generation(fk_master *master)
{
    fk__ledger *ledger = &master->ledger;
    fk__settings *settings = &master->settings;
    if (master->start != FK__FRESH && settings->user.uid != ledger->user) {
        fk_log(FK_LOG_ERROR, "a change of --user takes a restart");
        return -EINVAL;
    }
    ledger->user = settings->user.uid;
    if (settings->workers_configured == ledger->workers_configured &&
        fk__settings_afford(settings, ledger->workers))
        settings->workers = ledger->workers;

    master->blueprint.generation =
        master->start == FK__REVERT ? ledger->in_force : ++ledger->latest;
    int err = master->start == FK__REVERT ? 0 : record_generation(master);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot keep hold of /proc/self/exe: %s", strerror(-err));
    return err;
}

static void put_in_force(fk_master *master)
{
    master->ledger.in_force = master->blueprint.generation;
    FK__STORE(fk__metrics()->segment->generation, master->ledger.in_force);
    master->ledger.workers_configured = master->settings.workers_configured;
    master->ledger.workers = master->settings.workers;
    master->ledger.log_format = (fk_log_format)master->settings.logging.format;
    master->reload = FK__SETTLED;
    fk__socket_files_settle(&master->endpoints, &master->estate, &master->settings);
    fk__pid_file_remove(&master->estate, false);
    fk__estate_release(&master->estate, false);
}

static int settle(fk_master *master)
{
    int err = fk__endpoints_settle(&master->endpoints, master->loop, &master->dispatcher);
    if (!err) {
        fk__endpoints_announce(&master->endpoints);
        fk__crew_resize(&master->crew);
        master->crew.unbalanced = true;
        put_in_force(master);
    }
    return err;
}

int fk__reload_take_over(fk_master *master)
{
    if (!fk__is_heir(master)) {
        fk__estate_forget_transients(&master->estate);
        put_in_force(master);
        return 0;
    }
    int err = fk__master_restore(master);
    if (err)
        return err;

    master->phase = FK__RUNNING;
    if (master->start == FK__RELOAD) {
        master->reload = master->companion.pid ? FK__CHANGING_WORKERS : FK__CHANGING_COMPANION;
        if (master->companion.pid)
            fk__crew_renew(&master->crew);
        return 0;
    }
    fk_counter_add(&fk__standard[FK__RELOADS_FAILED], 1);
    fk__crew_renew(&master->crew);
    return settle(master);
}

/* A failure after the exec is counted by the former program: the new one may not get that far. */
static void fail(fk_master *master, const char *reason)
{
    fk_counter_add(&fk__standard[FK__RELOADS_FAILED], master->reload == FK__ON_TRIAL);
    fk__log_always(FK_LOG_ERROR, "reload failed: %s", reason);
    fk__notify_reload_failed(reason);
    fk__callers_note_reload_end(&master->estate, reason);
    master->reload = FK__SETTLED;
}

static void exec_former_program(fk_master *master, int err)
{
    const fk__record *binary = claim_in_force(master, FK__RECORD_BINARY);
    if (!err)
        err = binary ? fk__origin_exec(&master->estate, FK__REVERT, binary->fds.at[0]) : -EPROTO;
    fk_log(FK_LOG_ERROR, "cannot go back to the former program: %s", strerror(-err));
}

void fk__reload_give_up(fk_master *master)
{
    fail(master, "the new program could not take over, so the former one does");
    exec_former_program(master, 0);
}

/* Without a way back, the new generation is all there is, and it goes on trying. */
static void revert(fk_master *master, const char *reason)
{
    fail(master, reason);
    exec_former_program(master, fk__master_save(master));
    fk__estate_forget_transients(&master->estate);
    fk__crew_renew(&master->crew);
    settle(master);
}

/* An heir can look after only one companion besides its own. */
static void begin_if_wanted(fk_master *master, fk_time now)
{
    if (!master->ledger.reload_wanted || master->former_companion.pid)
        return;
    fk_time watchdog = master->settings.watchdog_timeout;
    fk_time deadline = watchdog ? fk_time_after(fk_time_after(now, watchdog), watchdog)
                                : now + TRIAL_TIMEOUT_WITHOUT_WATCHDOG;

    master->ledger.reload_wanted = false;
    master->reload = FK__ON_TRIAL;
    fk__notify_reloading();
    fk__callers_note_reload_start(&master->estate);
    int err = fk__master_save(master);
    if (err)
        fail(master, strerror(-err));
    else
        fk__trial_start(&master->trial, &master->estate, deadline);
    fk__estate_forget_transients(&master->estate);
}

static void exec_new_program(fk_master *master)
{
    int err = fk__master_save(master);
    if (!err)
        err = fk__origin_exec(&master->estate, FK__RELOAD, -1);
    fk__estate_forget_transients(&master->estate);
    fail(master, strerror(-err));
}

static void act_on_verdict(fk_master *master)
{
    if (*master->trial.failure) {
        fail(master, master->trial.failure);
    } else if (fk__trial_was_of(&master->trial, fk__origin_path(&master->estate))) {
        exec_new_program(master);
    } else {
        master->ledger.reload_wanted = true;
        master->reload = FK__SETTLED;
    }
}

static void await_companion(fk_master *master, fk_time now)
{
    int err = fk__companion_poll(&master->companion, now);
    if (err == 0) {
        fk__crew_renew(&master->crew);
        master->reload = FK__CHANGING_WORKERS;
    } else if (err != -EAGAIN) {
        revert(master, "the new companion did not get ready");
    }
}

static void finish(fk_master *master)
{
    fk__callers_note_reload_end(&master->estate, NULL);
    fk_counter_add(&fk__standard[FK__RELOADS_DONE], 1);
    fk_log(FK_LOG_INFO, "reload finished");
    fk__notify_ready();
}

static void await_workers(fk_master *master)
{
    if (master->crew.failed_starts > 0)
        revert(master, "a new worker did not get ready");
    else if (!fk__crew_is_renewed(&master->crew))
        return;
    else if (settle(master) < 0)
        revert(master, "a new listener could not be opened");
    else
        finish(master);
}

fk_time fk__reload_advance(fk_master *master, fk_time now)
{
    fk__reload_step step = master->reload;
    if (step == FK__SETTLED)
        begin_if_wanted(master, now);
    else if (step == FK__ON_TRIAL && master->trial.pid)
        return fk__trial_watch(&master->trial, now);
    else if (step == FK__ON_TRIAL)
        act_on_verdict(master);
    else if (step == FK__CHANGING_COMPANION)
        await_companion(master, now);
    else
        await_workers(master);

    if (master->reload != step)
        return now;
    return step == FK__CHANGING_COMPANION ? now + POLL_INTERVAL : FK_NEVER;
}
