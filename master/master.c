/*
 * The master's phases. Callbacks on its loop only note what happened; between two turns, the
 * current phase acts on it. So no fork happens inside a callback, and a turn's accepts are one
 * batch.
 */
#include "master/master.h"

#include "lib/ipc/control.h"
#include "lib/metrics/registry.h"
#include "master/process/notify.h"
#include "master/reload.h"
#include "master/requests.h"
#include "master/scale.h"
#include "master/state.h"

#include <fyke/log.h>

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_INTERVAL FK_MS(10)

static const int handled_signals[] = { SIGTERM, SIGINT, SIGCHLD, SIGHUP, SIGTTIN, SIGTTOU };
enum { SIGNAL_COUNT = sizeof handled_signals / sizeof *handled_signals };

/* These are handled too, unless the program has a handler of its own. */
static const int optional_signals[] = { SIGQUIT, SIGPWR, SIGUSR1, SIGUSR2 };

static bool has_handler(int number)
{
    struct sigaction action;
    sigaction(number, NULL, &action);
    return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

static void ignore(int number)
{
    if (!has_handler(number))
        signal(number, SIG_IGN);
}

/* Unlike a handler, that outlasts an exec. Unlike blocking, it lets a worker set one later. */
void fk__master_ignore_signals(void)
{
    static const int fatal[] = { SIGUSR1, SIGUSR2, SIGALRM,   SIGVTALRM, SIGPROF,
                                 SIGIO,   SIGXCPU, SIGSTKFLT, SIGXFSZ };
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        if (!sigismember(&blocked, fatal[i])) /* or one that came during the exec would be lost */
            ignore(fatal[i]);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        ignore(number);
}

static sigset_t signals_to_handle(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sigaddset(&signals, handled_signals[i]);
    for (size_t i = 0; i < sizeof optional_signals / sizeof *optional_signals; i++)
        if (!has_handler(optional_signals[i]))
            sigaddset(&signals, optional_signals[i]);
    return signals;
}

void fk__master_hold_signals(void)
{
    sigset_t signals = signals_to_handle();
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGCHLD, SIG_DFL); /* Inherited as ignored, it would leave nothing to reap. */
    signal(SIGPIPE, SIG_IGN);
}

static void reap(fk_master *master)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        fk__metrics_segment_release(fk__metrics()->segment, pid);
        fk__crew_reap(&master->crew, pid, status);
        fk__companion_reap(&master->companion, pid, status, fk_loop_now(master->loop));
        fk__companion_reap(&master->former_companion, pid, status, fk_loop_now(master->loop));
        fk__trial_reap(&master->trial, pid, status);
    }
}

static void reopen_log(fk_master *master)
{
    if (fk__is_trial(master) || !fk__logging_reopen(&master->estate))
        return;
    const fk__member *member;
    TAILQ_FOREACH (member, &master->crew.members, link)
        if (member->state < FK__DISMISSED)
            fk__control_send_log(member->control.fd, STDERR_FILENO);
    fk_log(FK_LOG_INFO, "the log was reopened");
}

/* These ask for a graceful stop, so repeating one does not hurry it. */
static void drain_once(fk_master *master, int number)
{
    if (master->stop_requests)
        return;
    master->stop_requests = 1;
    fk_log(FK_LOG_INFO, "SIG%s: draining", sigabbrev_np(number));
}

static void on_signal(void *arg, int number)
{
    fk_master *master = arg;
    if (number == SIGCHLD)
        reap(master);
    else if (number == SIGTERM || number == SIGINT)
        fk_log(FK_LOG_INFO, "SIG%s: %s", sigabbrev_np(number),
               master->stop_requests++ ? "stopping at once" : "draining");
    else if (number == SIGQUIT || number == SIGPWR)
        drain_once(master, number);
    else if (number == SIGUSR1 || number == SIGUSR2)
        reopen_log(master);
    else if (number == SIGHUP)
        master->ledger.reload_wanted = true;
    else
        master->ledger.workers_to_add += number == SIGTTIN ? 1 : -1;
}

static void wake_by(fk_master *master, fk_time time)
{
    master->wake_at = MIN(master->wake_at, time);
}

static void keep_serving(fk_master *master, fk_time now)
{
    wake_by(master, fk__companion_keep_running(&master->companion, now));
    fk__crew_sweep(&master->crew);
    wake_by(master, fk__crew_fill_slots(&master->crew));
    fk__dispatch(&master->dispatcher, &master->crew.members, master->settings.dispatch);
}

static fk__phase begin_drain(fk_master *master, fk_time now)
{
    FK__STORE(fk__metrics()->segment->stopping, true);
    if (!fk__is_trial(master))
        fk__notify_stopping();
    fk__trial_kill(&master->trial);
    master->drain_deadline = fk_time_after(now, master->settings.drain_timeout);
    return master->phase == FK__RUNNING ? FK__CLEARING_BACKLOG : FK__STOPPING_WORKERS;
}

static fk__phase fail_to_start(fk_master *master, fk_time now)
{
    fk_log(FK_LOG_ERROR, "the server could not start");
    master->failed = true;
    return begin_drain(master, now);
}

static fk__phase await_companion(fk_master *master, fk_time now)
{
    if (master->stop_requests)
        return begin_drain(master, now);
    if (!master->companion.failed)
        fk__companion_keep_running(&master->companion, now);

    int err = fk__companion_poll(&master->companion, now);
    if (err != -EAGAIN)
        return err ? fail_to_start(master, now) : FK__AWAITING_WORKERS;
    wake_by(master, now + POLL_INTERVAL);
    return FK__AWAITING_COMPANION;
}

static void announce(fk_master *master)
{
    const fk_server *server = master->server;
    if (server->on_ready)
        server->on_ready(master, server->arg);
    fk__endpoints_announce(&master->endpoints);
    fk__notify_ready();
}

static fk__phase await_workers(fk_master *master, fk_time now)
{
    if (master->stop_requests)
        return begin_drain(master, now);
    if (master->crew.failures)
        return fail_to_start(master, now);
    keep_serving(master, now);
    if (!fk__crew_is_complete(&master->crew))
        return FK__AWAITING_WORKERS;
    if (fk__is_trial(master))
        return begin_drain(master, now);
    announce(master);
    return FK__RUNNING;
}

static fk__phase run(fk_master *master, fk_time now)
{
    if (master->stop_requests)
        return begin_drain(master, now);
    if (master->reload == FK__SETTLED)
        fk__scale(master);
    keep_serving(master, now);
    wake_by(master, fk__reload_advance(master, now));
    fk__endpoints_close_removed(&master->endpoints);
    if (master->reload == FK__SETTLED && !fk__crew_has_former_workers(&master->crew))
        wake_by(master, fk__companion_stop(&master->former_companion, now, false));
    return FK__RUNNING;
}

static void drain_workers(fk_master *master, fk_time now)
{
    fk__member *member;
    TAILQ_FOREACH (member, &master->crew.members, link) {
        fk__member_drain(member, master->drain_deadline - now);
        member->outdated = false;
    }
}

static fk__phase clear_backlog(fk_master *master, fk_time now)
{
    if (master->stop_requests > 1 || now >= master->drain_deadline)
        return FK__STOPPING_WORKERS;
    drain_workers(master, now);
    keep_serving(master, now);
    if (fk__endpoints_close(&master->endpoints, false) &&
        fk__dispatch_is_done(&master->dispatcher, &master->crew.members))
        return FK__STOPPING_WORKERS;
    wake_by(master, now + POLL_INTERVAL);
    return FK__CLEARING_BACKLOG;
}

static fk__phase stop_workers(fk_master *master, fk_time now)
{
    fk__endpoints_close(&master->endpoints, true);
    fk__dispatch_abandon(&master->dispatcher, &master->crew.members);
    drain_workers(master, now);

    fk__member *member;
    bool any_alive = false;
    TAILQ_FOREACH (member, &master->crew.members, link) {
        fk__member_dismiss(member);
        if (master->stop_requests > 1)
            fk__member_kill(member, "the server was told to stop at once");
        any_alive |= member->state != FK__DEAD;
    }
    if (!any_alive)
        return FK__STOPPING_COMPANION;
    if (!master->failed)
        wake_by(master, fk__companion_keep_running(&master->companion, now));
    return FK__STOPPING_WORKERS;
}

static fk__phase stop_companion(fk_master *master, fk_time now)
{
    wake_by(master, fk__companion_stop(&master->companion, now, master->stop_requests > 1));
    wake_by(master, fk__companion_stop(&master->former_companion, now, master->stop_requests > 1));
    bool any_alive = master->companion.pid || master->former_companion.pid || master->trial.pid;
    return any_alive ? FK__STOPPING_COMPANION : FK__FINISHED;
}

static void attend_to_health(fk_master *master)
{
    if (fk__is_trial(master) || master->phase > FK__RUNNING)
        return;
    wake_by(master, fk__health_check(&master->health, &master->crew, master->phase < FK__RUNNING));
    if (master->settings.admin)
        fk__health_answer(&master->health, master->loop,
                          &master->endpoints.items[master->endpoints.wanted - 1],
                          &master->dispatcher);
}

/* Connections that no worker can take are better off in the backlog. */
static void throttle(const fk_master *master)
{
    fk__endpoints_pause(&master->endpoints,
                        master->phase == FK__AWAITING_COMPANION || master->dispatcher.count > 0);
}

static void take_step(fk_master *master)
{
    static fk__phase (*const steps[])(fk_master *, fk_time) = {
        [FK__AWAITING_COMPANION] = await_companion,
        [FK__AWAITING_WORKERS] = await_workers,
        [FK__RUNNING] = run,
        [FK__CLEARING_BACKLOG] = clear_backlog,
        [FK__STOPPING_WORKERS] = stop_workers,
        [FK__STOPPING_COMPANION] = stop_companion,
    };
    fk_time now = fk_loop_now(master->loop);
    master->wake_at = FK_NEVER;
    fk__phase next = steps[master->phase](master, now);
    if (next == master->phase) {
        attend_to_health(master);
        throttle(master);
        wake_by(master, fk__requests_attend(master, now));
        fk_loop_turn(master->loop, master->wake_at == FK_NEVER ? FK_NEVER : master->wake_at - now);
    }
    master->phase = next;
}

static int prepare(fk_master *master)
{
    fk__worker_config *worker = &master->blueprint.worker;
    int err = fk__state_versions_list(&worker->state_versions, worker->listeners,
                                      worker->listener_count, master->server->later_stages);
    if (!err)
        err = fk_loop_new(&master->loop, &(fk_loop_options){ .memory = FK__MIN_BUDGET });
    sigset_t signals = signals_to_handle();
    for (int number = 1; number < SIGRTMIN && !err; number++)
        if (sigismember(&signals, number) == 1)
            err = fk_loop_on_signal(master->loop, number, on_signal, master);
    fk__crew_init(&master->crew, master->loop, &master->blueprint,
                  fk__is_trial(master) ? 1 : master->settings.workers);
    master->companion.loop = master->former_companion.loop = master->loop;
    if (!err) {
        fk__requests_open(master);
        err = fk__reload_take_over(master);
    }
    if (err) {
        fk_log(FK_LOG_ERROR, "cannot start the master: %s", fk__spawn_failure(err));
        return err;
    }

    fk__logging_attend(&master->settings.logging, master->loop);
    fk__server_tls_rotate_keys(&master->settings.tls, master->loop);
    reap(master); /* A SIGCHLD from before the exec was lost when its action was reset. */
    if (master->start != FK__FRESH || master->settings.check)
        return 0;
    return fk__endpoints_settle(&master->endpoints, master->loop, &master->dispatcher);
}

int fk__master_run(fk_master *master)
{
    master->failed = prepare(master) < 0;
    if (master->failed && master->start == FK__RELOAD)
        fk__reload_give_up(master);
    if (master->failed)
        master->phase = FK__FINISHED;
    while (master->phase != FK__FINISHED)
        take_step(master);

    fk__requests_close(master);
    fk__crew_free(&master->crew);
    master->crew = (fk__crew){ 0 }; /* The loop's last turns may still reap. */
    fk_loop_free(master->loop);
    free(master->blueprint.worker.state_versions.items);
    return master->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
