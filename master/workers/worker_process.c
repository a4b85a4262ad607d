/*
 * The master's side of a worker's control socket, with the two deadlines that it enforces: the
 * watchdog's, and the end of a drain.
 */
#include "master/workers/worker_process.h"

#include "lib/ipc/control.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* From the end of a drain to the end of the process. */
#define EXIT_GRACE (FK__WORKER_STOP_TIMEOUT + FK_SECONDS(2))

/* From SIGABRT to SIGKILL: time for a stuck worker to log its backtrace and dump core. */
#define ABORT_GRACE FK_SECONDS(5)

static void expect_exit(fk__worker_process *worker, fk_time deadline)
{
    worker->draining = true;
    worker->exit_by = deadline;
    fk_timer_start(worker->loop, &worker->drain_deadline,
                   MAX(0, deadline - fk_loop_now(worker->loop)));
}

static fk_time exit_time(const fk__worker_process *worker, fk_time drain_timeout)
{
    return fk_time_after(fk_loop_now(worker->loop), fk_time_after(drain_timeout, EXIT_GRACE));
}

/* Every message but the two requests says whether the worker has room, and answers any ping. */
static void on_message(fk__worker_process *worker, fk__control message)
{
    fk__control_type type = message.type;
    if (type == FK__CONTROL_EXTEND) {
        if (worker->draining)
            expect_exit(worker, exit_time(worker, message.timeout));
        return;
    }
    if (type == FK__CONTROL_RETIRE) {
        worker->outdated = worker->wants_to_retire = true;
        return;
    }
    if (worker->state == FK__PROCESS_STARTING) {
        worker->state = FK__PROCESS_SERVING;
        worker->ready_at = fk_loop_now(worker->loop);
    }
    worker->available = type == FK__CONTROL_READY && worker->state == FK__PROCESS_SERVING;
    worker->shortage = type != FK__CONTROL_FULL ? 0 : message.count == ENOMEM ? ENOMEM : EMFILE;
    worker->ping_pending = worker->queue.stalled = false;
    worker->silence = 0;
}

static void read_control(void *arg, unsigned events)
{
    (void)events;
    fk__worker_process *worker = arg;
    fk__control message;
    int err = fk__control_receive(worker->control.fd, &message);
    if (err == 0) {
        on_message(worker, message);
    } else if (err == -EPIPE) {
        worker->available = false;
        fk_watch_set(worker->loop, &worker->control, 0);
    }
}

/* At most one ping is pending, so the socket never fills. A failed send is not pending. */
static void send_ping(fk__worker_process *worker)
{
    if (worker->ping_pending)
        return;
    int err = fk__control_send(worker->control.fd, (fk__control){ .type = FK__CONTROL_PROBE });
    worker->ping_pending = !err || err == -EPIPE;
}

static fk_time heartbeat_interval(const fk__worker_process *worker)
{
    return MAX(FK_MS(1), MIN(worker->watchdog_timeout / 4, FK_SECONDS(1)));
}

static void abort_stuck(fk__worker_process *worker, const char *reason)
{
    if (worker->kill_reason)
        return;
    worker->kill_reason = reason;
    worker->available = false;
    kill(worker->pid, SIGABRT);
    kill(worker->pid, SIGCONT); /* in case it got SIGSTOP */
    fk_timer_start(worker->loop, &worker->abort_deadline, ABORT_GRACE);
}

static void end_overdue_abort(void *worker)
{
    kill(((const fk__worker_process *)worker)->pid, SIGKILL);
}

/* It counts intervals, not elapsed time, so resuming a suspended server kills no worker. */
static void check_heartbeat(void *arg)
{
    fk__worker_process *worker = arg;
    if (worker->ping_pending)
        worker->silence += heartbeat_interval(worker);
    if (worker->silence >= worker->watchdog_timeout)
        abort_stuck(worker, "it was stuck for longer than --watchdog-timeout");
    send_ping(worker);
}

static void end_overdue_drain(void *worker)
{
    abort_stuck(worker, "it did not exit after --drain-timeout");
}

static fk__worker_process *allocate(fk_loop *loop)
{
    fk__worker_process *worker = malloc(sizeof *worker);
    if (worker)
        *worker = (fk__worker_process){
            .loop = loop,
            .control = { .ready = read_control, .arg = worker, .fd = -1 },
            .arena_fd = -1,
            .watchdog = { .run = check_heartbeat, .arg = worker },
            .drain_deadline = { .run = end_overdue_drain, .arg = worker },
            .abort_deadline = { .run = end_overdue_abort, .arg = worker },
            .ping_pending = true,
        };
    return worker;
}

int fk__worker_process_new(fk__worker_process **out, fk_loop *loop, size_t memory,
                           int *worker_control)
{
    fk__worker_process *worker = allocate(loop);
    if (!worker)
        return -ENOMEM;

    int err = fk__queue_open(&worker->queue, loop);
    if (!err)
        err = fk__arena_create(memory, &worker->arena_fd);
    if (!err)
        err = fk__arena_view(worker->arena_fd, &worker->arena);
    if (!err)
        err = fk__ipc_pair(&worker->control.fd, worker_control);
    if (!err && (err = fk_watch_set(loop, &worker->control, FK_READABLE)))
        close(*worker_control);
    if (err)
        fk__worker_process_free(worker);
    else
        *out = worker;
    return err;
}

/* The descriptors of a worker's record. A dead worker has only the first two. */
enum { MASTER_END, WORKER_END, CONTROL, ARENA, DESCRIPTORS };

struct saved_worker {
    int slot;
    pid_t pid;
    uint32_t generation;
    fk__process_state state;
    fk_time ready_at, exit_by, watchdog_timeout, silence;
    uint64_t dispatched;
    bool available, wants_to_retire, draining, ping_pending;
};

int fk__worker_process_save(const fk__worker_process *worker, fk__reload_state *reload_state)
{
    struct saved_worker saved = { .slot = worker->slot,
                                  .pid = worker->pid,
                                  .generation = worker->generation,
                                  .state = worker->state,
                                  .ready_at = worker->ready_at,
                                  .exit_by = worker->exit_by,
                                  .watchdog_timeout = worker->watchdog_timeout,
                                  .silence = worker->silence,
                                  .dispatched = worker->queue.dispatched,
                                  .available = worker->available,
                                  .wants_to_retire = worker->wants_to_retire,
                                  .draining = worker->draining,
                                  .ping_pending = worker->ping_pending };
    fk__record_fds fds = { worker->state == FK__PROCESS_REAPED ? CONTROL : DESCRIPTORS,
                           { worker->queue.master_end.fd, worker->queue.worker_end,
                             worker->control.fd, worker->arena_fd } };
    return fk__record_add(reload_state, FK__RECORD_WORKER, "", fds, &saved, sizeof saved);
}

static int resume_watching(fk__worker_process *worker, const struct saved_worker *saved,
                           const int *fds)
{
    worker->control.fd = fds[CONTROL];
    worker->arena_fd = fds[ARENA];
    if (worker->state < FK__PROCESS_EXITING)
        fk__worker_process_attach(worker, worker->pid, saved->watchdog_timeout);
    if (saved->draining)
        expect_exit(worker, saved->exit_by);
    int err = fk__arena_view(worker->arena_fd, &worker->arena);
    return err ? err : fk_watch_set(worker->loop, &worker->control, FK_READABLE);
}

int fk__worker_process_restore(fk__worker_process **out, fk_loop *loop, const fk__record *record)
{
    const struct saved_worker *saved = (const void *)record->data;
    const int *fds = record->fds.at;
    fk__worker_process *worker = *out = allocate(loop);
    if (!worker)
        return -ENOMEM;
    worker->slot = saved->slot;
    worker->pid = saved->pid;
    worker->generation = saved->generation;
    worker->state = saved->state;
    worker->ready_at = saved->ready_at;
    worker->silence = saved->silence;
    worker->available = saved->available;
    worker->outdated = worker->wants_to_retire = saved->wants_to_retire;
    worker->ping_pending = saved->ping_pending;

    int err =
        fk__queue_adopt(&worker->queue, loop, fds[MASTER_END], fds[WORKER_END], saved->dispatched);
    return err || worker->state == FK__PROCESS_REAPED ? err : resume_watching(worker, saved, fds);
}

void fk__worker_process_mark_reaped(fk__worker_process *worker)
{
    if (worker->state == FK__PROCESS_REAPED)
        return;
    worker->state = FK__PROCESS_REAPED;
    worker->available = false;
    fk_timer_cancel(worker->loop, &worker->watchdog);
    fk_timer_cancel(worker->loop, &worker->drain_deadline);
    fk_timer_cancel(worker->loop, &worker->abort_deadline);
    fk_watch_set(worker->loop, &worker->control, 0);
    if (worker->control.fd >= 0)
        close(worker->control.fd);
    if (worker->arena)
        fk__arena_unview(worker->arena);
    if (worker->arena_fd >= 0)
        close(worker->arena_fd);
}

void fk__worker_process_free(fk__worker_process *worker)
{
    fk__worker_process_mark_reaped(worker);
    fk__queue_close(&worker->queue);
    free(worker);
}

void fk__worker_process_attach(fk__worker_process *worker, pid_t pid, fk_time watchdog_timeout)
{
    worker->pid = pid;
    worker->watchdog_timeout = watchdog_timeout;
    if (watchdog_timeout > 0)
        fk_timer_start_fixed_delay(worker->loop, &worker->watchdog, heartbeat_interval(worker),
                                   heartbeat_interval(worker));
}

void fk__worker_process_check_queue(fk__worker_process *worker)
{
    if (worker->queue.stalled && worker->available) {
        send_ping(worker);
        worker->available = !worker->ping_pending;
    }
}

void fk__worker_process_set_budget(const fk__worker_process *worker, size_t bytes, int workers)
{
    fk__control_send(
        worker->control.fd,
        (fk__control){ .type = FK__CONTROL_BUDGET, .workers = workers, .count = bytes });
}

/*
 * SIGCONT discards a pending SIGSTOP. A tool that is attaching to a running worker, as
 * LeakSanitizer does at its exit, would then wait for that stop for ever.
 */
void fk__worker_process_continue(const fk__worker_process *worker)
{
    siginfo_t stop = { 0 };

    if (waitid(P_PID, (id_t)worker->pid, &stop, WSTOPPED | WNOHANG | WNOWAIT) == 0 && stop.si_pid)
        kill(worker->pid, SIGCONT);
}

static void request_exit(fk__worker_process *worker, fk__control_type type, fk_time timeout)
{
    if (worker->draining || worker->state == FK__PROCESS_REAPED)
        return;
    fk__control_send(worker->control.fd, (fk__control){ .type = type, .timeout = timeout });
    expect_exit(worker, exit_time(worker, timeout));
    fk__worker_process_continue(worker); /* or it could not drain */
}

void fk__worker_process_refuse_extensions(const fk__worker_process *worker)
{
    if (worker->state == FK__PROCESS_EXITING)
        shutdown(worker->control.fd, SHUT_RD);
}

void fk__worker_process_drain(fk__worker_process *worker, fk_time timeout)
{
    fk__queue_refuse_returns(&worker->queue);
    fk__worker_process_refuse_extensions(worker);
    request_exit(worker, FK__CONTROL_DRAIN, timeout);
}

void fk__worker_process_end_input(fk__worker_process *worker)
{
    if (worker->state >= FK__PROCESS_EXITING)
        return;
    worker->state = FK__PROCESS_EXITING;
    worker->available = false;
    fk_timer_cancel(worker->loop, &worker->watchdog);
    shutdown(worker->control.fd, SHUT_WR);
}

void fk__worker_process_retire(fk__worker_process *worker, const fk__worker_config *next_config)
{
    if (worker->state < FK__PROCESS_EXITING)
        fk__state_versions_send(&next_config->state_versions, next_config->listeners,
                                next_config->listener_count, !worker->is_old, worker->control.fd);
    request_exit(worker, FK__CONTROL_MIGRATE, next_config->drain_timeout);
    fk__worker_process_end_input(worker);
}

void fk__worker_process_kill(fk__worker_process *worker, const char *reason)
{
    if (worker->state == FK__PROCESS_REAPED)
        return;
    if (!worker->kill_reason)
        worker->kill_reason = reason;
    worker->available = false;
    kill(worker->pid, SIGKILL);
}

uint64_t fk__worker_process_load(const fk__worker_process *worker)
{
    return worker->queue.dispatched + worker->outbox_count -
           atomic_load_explicit(&worker->arena->connections_closed, memory_order_relaxed);
}
