/* A worker starts, serves what the master sends, drains and stops. */
#include "worker/worker.h"

#include "lib/base/log_sink.h"
#include "lib/ipc/control.h"
#include "lib/loop/arena.h"
#include "lib/loop/internal.h"
#include "lib/metrics/registry.h"
#include "lib/share/sharing.h"
#include "worker/migration.h"
#include "worker/vitals.h"

#include <fyke/log.h>
#include <fyke/worker.h>

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* A new connection looks idle while its first request is on the way: it gets this long to send. */
#define FIRST_REQUEST_GRACE FK_MS(250)
#define WARM_UP FK_MS(250)
#define DRAIN_TICK FK_MS(10)
#define LAST_ANSWERS_GRACE FK_SECONDS(1)
#define SHED_PATIENCE FK_SECONDS(10)
#define MEMORY_TICK FK_SECONDS(1)

struct worker {
    const fk__worker_config *config;
    fk_loop *loop;
    fk_watch control;
    fk__intake intake;
    fk__migration migration;
    fk_timer memory_tick;
    int error;
    bool said_full; /* what the master believes */
    bool probed;    /* the master waits for a word */
    bool dismissed; /* no more connections will come */

    fk_time deadline; /* FK_NEVER until the drain */
    fk_time warn_at;  /* when on_drain_timeout is due, or FK_NEVER */
    bool warned;
    fk_timer drain_tick; /* pending during the drain */
    uint64_t drained;    /* how many of the connections taken have had on_drain */
};

/* The way to the other workers, while this one is retiring. Otherwise NULL. */
static const fk__migration *successors;

bool fk_worker_is_retiring(void)
{
    return successors != NULL;
}

int fk_worker_hand_over(fk_bytes state)
{
    if (state.len == 0)
        return -EINVAL;

    int err = successors ? fk__migration_hand_over(successors, state) : -EPIPE;
    if (err == -EPIPE)
        successors = NULL;
    return err;
}

/* A word that the kernel has no memory for is said again after the next turn. */
static void report_room(struct worker *worker)
{
    bool full = worker->intake.full;
    if (!worker->probed && full == worker->said_full)
        return;
    fk__control message = { .type = full ? FK__CONTROL_FULL : FK__CONTROL_READY };
    if (full)
        message.count = fk_loop_spare_memory(worker->loop) == 0 ? ENOMEM : EMFILE;
    int err = fk__control_send(worker->control.fd, message);
    worker->said_full = full;
    worker->probed = err && err != -EPIPE;
}

/* The program's last answers get time to leave, however short the drain is. */
static void warn_of_timeout(struct worker *worker)
{
    worker->warned = true;
    worker->warn_at = FK_NEVER;
    worker->config->on_drain_timeout(worker->loop, worker->config->arg);
    fk__socket_drain_all(worker->loop);
    worker->deadline = MAX(worker->deadline, fk_loop_now(worker->loop) + LAST_ANSWERS_GRACE);
}

/* Timers run after the turn's reads, so what had arrived by fk_loop_now() has been seen. */
static void drain_connections(void *arg)
{
    struct worker *worker = arg;
    const fk__intake *intake = &worker->intake;
    if (fk_loop_now(worker->loop) >= worker->warn_at)
        warn_of_timeout(worker);
    if (worker->drained == intake->taken ||
        fk_loop_now(worker->loop) - intake->last_taken < FIRST_REQUEST_GRACE)
        return;
    if (worker->migration.wanted == FK__EVERY_CONNECTION) {
        fk__socket_drain_staying(worker->loop);
        return;
    }
    worker->drained = intake->taken;
    fk__socket_drain_all(worker->loop);
}

/* When memory runs short, clients that stop sending or reading are the first to give it back. */
static void check_memory(void *arg)
{
    struct worker *worker = arg;
    fk__socket_keep_room(worker->loop);
    if (fk_loop_spare_memory(worker->loop) < FK__CHUNK_SIZE)
        fk__socket_hurry_all(worker->loop);
}

static void start_drain(struct worker *worker, fk_time timeout)
{
    fk_time now = fk_loop_now(worker->loop);

    if (worker->warned)
        return;
    worker->deadline = MIN(worker->deadline, fk_time_after(now, timeout));
    if (worker->config->on_drain_timeout)
        worker->warn_at = MIN(worker->warn_at, fk_time_after(now, timeout - timeout / 10));
    fk_timer_start_fixed_delay(worker->loop, &worker->drain_tick, 0, DRAIN_TICK);
    fk__vitals_note_drain();
}

/* After a reload is undone, its workers are among others that may not read their states. */
static bool may_shed(const struct worker *worker)
{
    return !fk_timer_is_pending(&worker->drain_tick) &&
           fk__metrics()->counters->generation == FK__LOAD(fk__metrics()->segment->generation);
}

/* A state without a connection goes by the versions of the main listener's stages. */
static bool may_hand_over(const struct worker *worker)
{
    return fk__state_versions_cover_listener(&worker->migration.heirs, 0,
                                             worker->config->listeners[0].pipeline);
}

/* What has not moved in half the time has the other half to finish in. */
static void obey(struct worker *worker, fk__control message)
{
    if (message.type == FK__CONTROL_PROBE) {
        worker->probed = true;
    } else if (message.type == FK__CONTROL_BUDGET) {
        fk__pool_set_budget(fk__loop_pool(worker->loop), message.count);
    } else if (message.type == FK__CONTROL_SHED && may_shed(worker)) {
        fk__migration_start(&worker->migration, message.count, SHED_PATIENCE);
    } else if (message.type == FK__CONTROL_PIPELINE || message.type == FK__CONTROL_VERSIONS) {
        fk__state_versions_receive(&worker->migration.heirs, message);
    } else if (message.type == FK__CONTROL_MIGRATE) {
        successors = may_hand_over(worker) ? &worker->migration : NULL;
        fk__migration_start(&worker->migration, FK__EVERY_CONNECTION, message.timeout / 2);
        start_drain(worker, message.timeout);
    } else if (message.type == FK__CONTROL_DRAIN) {
        successors = NULL;
        fk__migration_stop(&worker->migration);
        start_drain(worker, message.timeout);
    }
}

static void read_control(void *arg, unsigned events)
{
    (void)events;
    struct worker *worker = arg;
    fk__control message;
    int file;
    int err = fk__control_receive_with_file(worker->control.fd, &message, &file);
    if (file >= 0) {
        if (err == 0 && message.type == FK__CONTROL_LOG)
            fk__log_sink_replace(file);
        close(file);
    }
    if (err == 0) {
        obey(worker, message);
    } else if (err == -EPIPE) {
        fk_watch_set(worker->loop, &worker->control, 0);
        worker->dismissed = true;
        if (!fk_timer_is_pending(&worker->drain_tick))
            start_drain(worker, worker->config->drain_timeout);
    }
}

static void ask_to_retire(void *arg, int number)
{
    (void)number;
    const struct worker *worker = arg;
    fk__control_send(worker->control.fd, (fk__control){ .type = FK__CONTROL_RETIRE });
}

static bool is_finished(const struct worker *worker)
{
    return (worker->dismissed && fk__intake_is_idle(&worker->intake) &&
            !fk__loop_holds(worker->loop)) ||
           (fk_loop_now(worker->loop) >= worker->deadline && worker->warn_at == FK_NEVER);
}

static void start(void *arg)
{
    struct worker *worker = arg;
    const fk__worker_config *config = worker->config;
    if (config->on_start)
        worker->error = config->on_start(worker->loop, config->arg);
}

/* So that a successor has reached its backend when it takes over. One that is down must not stop
 * it. */
static void warm_up(const struct worker *worker)
{
    const fk__worker_config *config = worker->config;
    fk_time deadline = fk_clock_now() + WARM_UP;

    while (config->check_health && config->check_health(config->arg) && fk_clock_now() < deadline)
        fk_loop_turn(worker->loop, deadline - fk_clock_now());
}

static int serve(struct worker *worker, int queue)
{
    warm_up(worker);

    int err = fk__intake_open(&worker->intake, worker->loop, queue, worker->config->listeners,
                              worker->config->listener_count);
    worker->intake.on_take_over = worker->config->on_take_over;
    worker->intake.arg = worker->config->arg;
    if (err == 0)
        err = fk__migration_open(&worker->migration, &worker->intake);
    if (err == 0)
        err = fk_watch_set(worker->loop, &worker->control, FK_READABLE);
    if (err == 0)
        err = fk_loop_on_signal(worker->loop, SIGTERM, ask_to_retire, worker);
    if (err < 0)
        fk_log(FK_LOG_ERROR, "a worker cannot take connections: %s", strerror(-err));

    fk_timer_start_fixed_delay(worker->loop, &worker->memory_tick, MEMORY_TICK, MEMORY_TICK);
    fk__vitals_start(worker->loop, worker->config->check_health, worker->config->arg);
    while (err == 0 && !is_finished(worker)) {
        report_room(worker);
        fk_loop_turn(worker->loop, FK_NEVER);
    }
    fk__vitals_stop();
    successors = NULL;
    fk__migration_close(&worker->migration);
    fk__intake_stop(&worker->intake);
    fk_timer_cancel(worker->loop, &worker->memory_tick);
    fk_watch_set(worker->loop, &worker->control, 0);
    fk_timer_cancel(worker->loop, &worker->drain_tick);
    return err;
}

static void abort_connections(void *arg)
{
    struct worker *worker = arg;
    fk_log(FK_LOG_WARN, "the drain timed out; connections closed unfinished: %" PRIu64,
           worker->intake.taken - worker->intake.closed);
    fk__socket_abort_all(worker->loop);
}

static void stop(void *arg)
{
    struct worker *worker = arg;
    const fk__worker_config *config = worker->config;
    if (config->on_stop)
        config->on_stop(worker->loop, config->arg);
    fk_loop_shutdown(worker->loop, 0, FK__WORKER_STOP_TIMEOUT);
}

/* Only during a turn do buffers come from the loop's pool. */
static void run_in_turn(struct worker *worker, void (*step)(void *worker))
{
    fk_task task = { .run = step, .arg = worker };
    fk_task_queue_tail(worker->loop, &task);
    fk_loop_turn(worker->loop, 0);
}

int fk__worker_run(const fk__worker_config *config, fk__worker_fds fds)
{
    struct worker worker = {
        .config = config,
        .control = { .ready = read_control, .arg = &worker, .fd = fds.control },
        .memory_tick = { .run = check_memory, .arg = &worker },
        .probed = true,
        .deadline = FK_NEVER,
        .warn_at = FK_NEVER,
        .drain_tick = { .run = drain_connections, .arg = &worker },
    };
    int err = fk__loop_new_in(&worker.loop, NULL, fds.arena);
    if (err == 0)
        err = fk__sharing_enlist(worker.loop, fds.peer_table, fds.wakeup);
    if (err < 0) {
        fk_loop_free(worker.loop);
        fk_log(FK_LOG_ERROR, "a worker cannot map its memory or make its loop: %s%s",
               strerror(-err), err == -ENOMEM ? "; raise `ulimit -v` or lower --memory" : "");
        return EXIT_FAILURE;
    }

    run_in_turn(&worker, start);
    if (worker.error == 0) {
        worker.error = serve(&worker, fds.queue);
        if (worker.intake.taken > worker.intake.closed)
            run_in_turn(&worker, abort_connections);
        run_in_turn(&worker, stop);
        fk_loop_run(worker.loop);
    }
    fk_loop_free(worker.loop);
    fk__intake_free(&worker.intake);
    return worker.error ? EXIT_FAILURE : EXIT_SUCCESS;
}
