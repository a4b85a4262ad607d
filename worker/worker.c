/*
 * The main loop of a worker process, and its side of the control socket.
 *
 * A worker starts, serves the connections that the master sends, and then drains. The master starts
 * the drain with DRAIN at a stop, or with MIGRATE when other workers can take the connections. It
 * closes the control socket once it will send no more connections. The worker exits when it has
 * none left after that, or at the drain's deadline. After MIGRATE, the deadline moves on for as
 * long as any client that stayed is taking a backlog of output, up to a limit.
 */
#include "worker/worker.h"

#include "lib/base/log_sink.h"
#include "lib/ipc/control.h"
#include "lib/loop/internal.h"
#include "lib/loop/sender.h"
#include "lib/metrics/registry.h"
#include "lib/metrics/standard.h"
#include "lib/net/socket.h"
#include "lib/share/sharing.h"
#include "worker/health.h"
#include "worker/migration.h"

#include <fyke/log.h>
#include <fyke/worker.h>

#include <errno.h>
#include <fcntl.h>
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
#define TIMEOUT_HOOK_GRACE FK_SECONDS(1)
#define SHED_TIMEOUT FK_SECONDS(10)
#define MEMORY_TICK FK_SECONDS(1)
#define MAX_PROGRESS_TICK FK_SECONDS(1)

/* TCP shows a slow reader's progress in steps, so a short drain timeout is too little to go by. */
#define MIN_EXTENSION FK_SECONDS(3)

/* An endless stream looks like a download, so extensions stop after this many drain timeouts. */
enum { MAX_DRAIN_TIMEOUTS = 100 };

struct worker {
    const fk__worker_config *config;
    fk_loop *loop;
    fk_watch control;
    fk__receiver receiver;
    fk__migration migration;
    fk_timer memory_tick;
    int error;
    fk__control_type reported; /* READY or FULL, or PROBE while the master awaits either */
    bool control_closed;       /* no more connections will come */

    fk_timer drain_tick; /* pending during the drain */
    uint64_t drained;    /* how many of the connections received have had on_drain */
    fk_time deadline;    /* of the drain; FK_NEVER before it */
    fk_time hook_at;     /* when on_drain_timeout is due */
    fk_time grace_end; /* no timeout before this: FK_NEVER until that hook has run, 0 without it */

    fk_timer progress_tick; /* pending while the drain may be extended */
    fk_time extension;      /* how long the drain lasts after a client's last progress */
    fk_time extend_until;   /* progress after this does not count */
    fk__output_mark *marks; /* by slot in the loop's registry */
    uint32_t mark_count;
};

/* For fk_worker_hand_over(). NULL unless the worker is retiring. */
static const fk__migration *retiring;

static int own_slot = -1, slot_count;

int fk_worker_slot(void)
{
    return own_slot;
}

int fk_worker_count(void)
{
    return slot_count;
}

bool fk_worker_is_retiring(void)
{
    return retiring != NULL;
}

int fk_worker_hand_over(fk_bytes state)
{
    if (state.len == 0)
        return -EINVAL;

    int err = retiring ? fk__migration_hand_over(retiring, state) : -EPIPE;
    if (err == -EPIPE)
        retiring = NULL;
    return err;
}

/* If the message cannot be sent (ENOMEM), it is retried after the next turn. */
static void report_status(struct worker *worker)
{
    fk__control message = { .type = worker->receiver.full ? FK__CONTROL_FULL : FK__CONTROL_READY };
    if (message.type == worker->reported)
        return;
    bool no_memory = fk_loop_spare_memory(worker->loop) == 0 || fk__accepted_at_limit(worker->loop);
    if (message.type == FK__CONTROL_FULL)
        message.count = no_memory ? ENOMEM : EMFILE;
    int err = fk__control_send(worker->control.fd, message);
    worker->reported = err && err != -EPIPE ? FK__CONTROL_PROBE : message.type;
}

/* Timers run after the turn's reads, so any request that had arrived by `now` has been seen. */
static void drain_connections(void *arg)
{
    struct worker *worker = arg;
    const fk__receiver *receiver = &worker->receiver;
    fk_time now = fk_loop_now(worker->loop);

    /* What the hook writes gets time to be sent, however short the drain is. */
    if (worker->grace_end == FK_NEVER && now >= worker->hook_at) {
        worker->config->on_drain_timeout(worker->loop, worker->config->arg);
        worker->grace_end = fk_clock_now() + TIMEOUT_HOOK_GRACE; /* the hook may have been slow */
        fk__accepted_drain_all(worker->loop);
    }
    if (worker->drained == receiver->received ||
        now - receiver->last_received < FIRST_REQUEST_GRACE)
        return;
    if (worker->migration.remaining == FK__EVERY_CONNECTION) {
        fk__accepted_drain_unmovable(worker->loop);
        return;
    }
    worker->drained = receiver->received;
    fk__accepted_drain_all(worker->loop);
}

/* When memory runs short, clients that stop sending or reading are the first to give it back. */
static void check_memory(void *arg)
{
    struct worker *worker = arg;
    fk__accepted_keep_room(worker->loop);
    if (fk_loop_spare_memory(worker->loop) < FK__CHUNK_SIZE)
        fk__socket_shorten_write_timeouts(worker->loop);
}

static void start_drain(struct worker *worker, fk_time timeout)
{
    fk_time now = fk_loop_now(worker->loop);

    if (!fk_timer_is_pending(&worker->drain_tick) && worker->config->on_drain)
        worker->config->on_drain(worker->loop, worker->config->arg);
    worker->deadline = MIN(worker->deadline, fk_time_after(now, timeout));
    worker->hook_at = MIN(worker->hook_at, fk_time_after(now, timeout - timeout / 10));
    fk_timer_start_fixed_delay(worker->loop, &worker->drain_tick, 0, DRAIN_TICK);
    fk__worker_health_set_draining();
}

static bool output_has_advanced(struct worker *worker)
{
    uint32_t count = fk__loop_registry_size(worker->loop);
    fk__output_mark *grown =
        count > worker->mark_count ? reallocarray(worker->marks, count, sizeof *grown) : NULL;
    if (grown) {
        memset(grown + worker->mark_count, 0, (count - worker->mark_count) * sizeof *grown);
        worker->marks = grown;
        worker->mark_count = count;
    }

    bool advanced = false;
    for (uint32_t slot = 0; slot < MIN(count, worker->mark_count); slot++) {
        const fk_ctx *head = fk__accepted_in_slot(worker->loop, slot);
        if (head && fk__socket_listener_config(head))
            advanced |= fk__socket_has_advanced(head, &worker->marks[slot]);
    }
    return advanced;
}

/* The master kills a worker that is late, so it is told first. The send fails if it refuses. */
static void extend_drain(void *arg)
{
    struct worker *worker = arg;
    fk__control message = { .type = FK__CONTROL_EXTEND, .timeout = worker->extension };
    if (fk_loop_now(worker->loop) >= worker->extend_until || !output_has_advanced(worker) ||
        fk__control_send(worker->control.fd, message) < 0)
        return;

    worker->deadline = worker->hook_at = FK_NEVER;
    start_drain(worker, worker->extension);
}

/* Shedding compares no state versions, so it is only for workers of the current generation. */
static bool may_shed(const struct worker *worker)
{
    return !fk_timer_is_pending(&worker->drain_tick) &&
           fk__metrics()->counters->generation == FK__LOAD(fk__metrics()->segment->generation);
}

/* Connections that have not moved in half the time have the other half to finish. */
static void retire(struct worker *worker, fk_time timeout)
{
    /* Work without a connection has the state versions of the main listener's stages. */
    const fk_stage *stages = worker->config->listeners[0].pipeline;
    bool may_hand_over =
        !stages || fk__state_versions_cover_listener(&worker->migration.next_versions, 0, stages);
    retiring = may_hand_over ? &worker->migration : NULL;
    fk__migration_start(&worker->migration, FK__EVERY_CONNECTION, timeout / 2);
    start_drain(worker, timeout);

    fk_time tick = MIN(MAX(timeout / 10, DRAIN_TICK), MAX_PROGRESS_TICK);
    fk_time longest = MIN(timeout, FK_NEVER / MAX_DRAIN_TIMEOUTS) * MAX_DRAIN_TIMEOUTS;
    worker->extension = MAX(timeout, MIN_EXTENSION);
    worker->extend_until = fk_time_after(fk_loop_now(worker->loop), longest);
    if (fk__state_versions_cover_attachments(&worker->migration.next_versions))
        fk_timer_start_fixed_delay(worker->loop, &worker->progress_tick, tick, tick);
}

static int serve_udp_socket(const struct worker *worker, fk__worker_udp *udp)
{
    bool metered = !udp->listener->unmetered;
    fk__listener_config config = { .pipeline = udp->listener->pipeline,
                                   .options = udp->listener->socket,
                                   .received = metered ? &fk__standard[FK__RECEIVED_BYTES] : NULL,
                                   .sent = metered ? &fk__standard[FK__SENT_BYTES] : NULL };
    return fk__udp_serve(&udp->served, worker->loop, udp->fd, &config);
}

static void serve_udp(void *arg)
{
    struct worker *worker = arg;
    for (size_t i = 0; i < worker->config->udp_count && !worker->error; i++)
        if (worker->config->udp[i].fd >= 0)
            worker->error = serve_udp_socket(worker, &worker->config->udp[i]);
}

/* After a failure the worker asks for a successor, which inherits the socket. */
static void receive_udp(const struct worker *worker, fk__worker_udp *udp, int file)
{
    udp->fd = fcntl(file, F_DUPFD_CLOEXEC, 0);
    int err = udp->fd < 0 ? -errno : serve_udp_socket(worker, udp);
    if (!err)
        return;
    fk_log(FK_LOG_ERROR, "cannot serve %s: %s", udp->listener->address, strerror(-err));
    fk__control_send(worker->control.fd, (fk__control){ .type = FK__CONTROL_RETIRE });
}

static void handle_control(struct worker *worker, fk__control message, int file)
{
    if (message.type == FK__CONTROL_PROBE) {
        worker->reported = FK__CONTROL_PROBE;
    } else if (message.type == FK__CONTROL_BUDGET) {
        fk__pool_set_budget(fk__loop_pool(worker->loop), message.count);
        slot_count = message.workers ? (int)message.workers : slot_count;
    } else if (message.type == FK__CONTROL_LOG && file >= 0) {
        fk__log_sink_replace(file);
    } else if (message.type == FK__CONTROL_UDP && message.count < worker->config->udp_count) {
        receive_udp(worker, &worker->config->udp[message.count], file);
    } else if (message.type == FK__CONTROL_SHED && may_shed(worker)) {
        fk__migration_start(&worker->migration, message.count, SHED_TIMEOUT);
    } else if (message.type == FK__CONTROL_PIPELINE || message.type == FK__CONTROL_VERSIONS) {
        fk__state_versions_receive(&worker->migration.next_versions, message);
    } else if (message.type == FK__CONTROL_MIGRATE) {
        retire(worker, message.timeout);
    } else if (message.type == FK__CONTROL_DRAIN) {
        retiring = NULL;
        fk__migration_stop(&worker->migration);
        start_drain(worker, message.timeout);
    }
}

/* What is still queued in the sockets is for the slot's next worker. */
static void drain_udp(const struct worker *worker)
{
    for (size_t i = 0; i < worker->config->udp_count; i++)
        if (worker->config->udp[i].served)
            fk__udp_drain(worker->config->udp[i].served);
}

static void read_control(void *arg, unsigned events)
{
    (void)events;
    struct worker *worker = arg;
    fk__control message;
    int file;
    int err = fk__control_receive_with_file(worker->control.fd, &message, &file);
    if (err == 0) {
        handle_control(worker, message, file);
    } else if (err == -EPIPE) {
        fk_watch_set(worker->loop, &worker->control, 0);
        worker->control_closed = true;
        drain_udp(worker);
        if (!fk_timer_is_pending(&worker->drain_tick)) /* the master has died */
            start_drain(worker, worker->config->drain_timeout);
    }
    if (file >= 0)
        close(file);
}

static void ask_to_retire(void *arg, int number)
{
    (void)number;
    const struct worker *worker = arg;
    fk__control_send(worker->control.fd, (fk__control){ .type = FK__CONTROL_RETIRE });
}

static bool is_finished(const struct worker *worker)
{
    return (worker->control_closed && fk__receiver_is_idle(&worker->receiver) &&
            !fk__loop_holds(worker->loop) && fk__shards_may_exit(worker->loop)) ||
           fk_loop_now(worker->loop) >= MAX(worker->deadline, worker->grace_end);
}

static void call_on_start(void *arg)
{
    struct worker *worker = arg;
    const fk__worker_config *config = worker->config;
    if (config->on_start)
        worker->error = config->on_start(worker->loop, config->arg);
}

/*
 * Lets a new worker reach its backend before it takes over. A backend that is down only delays it.
 */
static void warm_up(const struct worker *worker)
{
    const fk__worker_config *config = worker->config;
    fk_time deadline = fk_clock_now() + WARM_UP;

    while (config->check_health && config->check_health(config->arg) && fk_clock_now() < deadline)
        fk_loop_turn(worker->loop, deadline - fk_clock_now());
}

/* Buffers come from the loop's pool only during a turn. */
static void run_in_turn(struct worker *worker, void (*step)(void *worker))
{
    fk_task task = { .run = step, .arg = worker };
    fk_task_queue_tail(worker->loop, &task);
    fk_loop_turn(worker->loop, 0);
}

static int serve(struct worker *worker, int queue)
{
    warm_up(worker);

    int err = fk__receiver_open(&worker->receiver, worker->loop, queue, worker->config->listeners,
                                worker->config->listener_count);
    worker->receiver.on_take_over = worker->config->on_take_over;
    worker->receiver.arg = worker->config->arg;
    if (err == 0)
        err = fk__migration_open(&worker->migration, &worker->receiver);
    if (err == 0 && worker->config->udp_count > 0) {
        run_in_turn(worker, serve_udp);
        err = worker->error;
    }
    if (err == 0)
        err = fk_watch_set(worker->loop, &worker->control, FK_READABLE);
    if (err == 0)
        err = fk_loop_on_signal(worker->loop, SIGTERM, ask_to_retire, worker);
    if (err < 0)
        fk_log(FK_LOG_ERROR, "a worker cannot take connections: %s", strerror(-err));

    fk_timer_start_fixed_delay(worker->loop, &worker->memory_tick, MEMORY_TICK, MEMORY_TICK);
    fk__worker_health_start(worker->loop, worker->config->check_health, worker->config->arg);
    while (err == 0 && !is_finished(worker)) {
        report_status(worker);
        fk_loop_turn(worker->loop, FK_NEVER);
    }
    fk__worker_health_stop();
    retiring = NULL;
    fk__migration_close(&worker->migration);
    fk__receiver_stop(&worker->receiver);
    drain_udp(worker);
    fk_timer_cancel(worker->loop, &worker->memory_tick);
    fk_watch_set(worker->loop, &worker->control, 0);
    fk_timer_cancel(worker->loop, &worker->drain_tick);
    fk_timer_cancel(worker->loop, &worker->progress_tick);
    free(worker->marks);
    return err;
}

static void abort_connections(void *arg)
{
    struct worker *worker = arg;
    fk_log(FK_LOG_WARN, "the drain timed out; connections closed unfinished: %" PRIu64,
           worker->receiver.received - worker->receiver.closed);
    fk__accepted_abort_all(worker->loop);
}

static void call_on_stop(void *arg)
{
    struct worker *worker = arg;
    const fk__worker_config *config = worker->config;
    fk__shards_stop(worker->loop);
    if (config->on_stop)
        config->on_stop(worker->loop, config->arg);
    fk_loop_shutdown(worker->loop, 0, FK__WORKER_STOP_TIMEOUT);
}

static int attach_shards(struct worker *worker)
{
    fk__shard_config config = worker->config->shards;

    config.move_follower = fk__migration_move_follower;
    config.arg = &worker->migration;
    return config.handler ? fk__shards_attach(worker->loop, &config) : 0;
}

int fk__worker_run(const fk__worker_config *config, fk__worker_fds fds, int slot, int count)
{
    struct worker worker = {
        .config = config,
        .control = { .ready = read_control, .arg = &worker, .fd = fds.control },
        .memory_tick = { .run = check_memory, .arg = &worker },
        .reported = FK__CONTROL_PROBE,
        .deadline = FK_NEVER,
        .hook_at = FK_NEVER,
        .grace_end = config->on_drain_timeout ? FK_NEVER : 0,
        .drain_tick = { .run = drain_connections, .arg = &worker },
        .progress_tick = { .run = extend_drain, .arg = &worker },
    };
    own_slot = slot;
    slot_count = count;

    int err = fk__loop_new_in(&worker.loop, NULL, fds.arena);
    if (err == 0)
        err = fk__sharing_attach(worker.loop, fds.peer_table, fds.wakeup);
    if (err == 0)
        err = attach_shards(&worker);
    if (err < 0) {
        fk_loop_free(worker.loop);
        fk_log(FK_LOG_ERROR, "a worker cannot map its memory or make its loop: %s%s",
               strerror(-err), err == -ENOMEM ? "; raise `ulimit -v` or lower --memory" : "");
        return EXIT_FAILURE;
    }

    fk__sender_open(worker.loop);
    run_in_turn(&worker, call_on_start);
    if (worker.error == 0) {
        worker.error = serve(&worker, fds.queue);
        if (worker.receiver.received > worker.receiver.closed)
            run_in_turn(&worker, abort_connections);
        run_in_turn(&worker, call_on_stop);
        fk_loop_run(worker.loop);
    }
    fk_loop_free(worker.loop);
    fk__receiver_free(&worker.receiver);
    for (size_t i = 0; i < config->udp_count; i++)
        fk__udp_free(config->udp[i].served);
    return worker.error ? EXIT_FAILURE : EXIT_SUCCESS;
}
