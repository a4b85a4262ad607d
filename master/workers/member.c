/* The master's side of the conversation with a worker, and the deadlines that it holds it to. */
#include "master/workers/member.h"

#include "lib/ipc/control.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* From the end of a drain to the end of the process. */
#define EXIT_GRACE (FK__WORKER_STOP_TIMEOUT + FK_SECONDS(2))

static void hear(fk__member *member, fk__control message)
{
    fk__control_type type = message.type;
    if (type == FK__CONTROL_RETIRE) {
        member->outdated = member->wants_to_retire = true;
        return;
    }
    if (member->state == FK__STARTING) {
        member->state = FK__SERVING;
        member->ready_at = fk_loop_now(member->loop);
    }
    member->available = type == FK__CONTROL_READY && member->state == FK__SERVING;
    member->shortage = type != FK__CONTROL_FULL ? 0 : message.count == ENOMEM ? ENOMEM : EMFILE;
    member->probed = member->queue.stalled = false;
    member->silence = 0;
}

static void read_control(void *arg, unsigned events)
{
    (void)events;
    fk__member *member = arg;
    fk__control message;
    int err = fk__control_receive(member->control.fd, &message);
    if (err == 0) {
        hear(member, message);
    } else if (err == -EPIPE) {
        member->available = false;
        fk_watch_set(member->loop, &member->control, 0);
    }
}

/* One at a time, so the socket never fills. No answer is owed to one that could not be sent. */
static void probe(fk__member *member)
{
    if (member->probed)
        return;
    int err = fk__control_send(member->control.fd, (fk__control){ .type = FK__CONTROL_PROBE });
    member->probed = !err || err == -EPIPE;
}

static fk_time heartbeat_interval(const fk__member *member)
{
    return MAX(FK_MS(1), MIN(member->watchdog_timeout / 4, FK_SECONDS(1)));
}

/* Counts beats and not time, so that a server that was suspended as a whole kills nobody. */
static void check_heartbeat(void *arg)
{
    fk__member *member = arg;
    if (member->probed)
        member->silence += heartbeat_interval(member);
    if (member->silence >= member->watchdog_timeout)
        fk__member_kill(member, "it was stuck for longer than --watchdog-timeout");
    probe(member);
}

static void end_overdue_drain(void *member)
{
    fk__member_kill(member, "it did not exit after --drain-timeout");
}

static void expect_exit(fk__member *member, fk_time deadline)
{
    member->draining = true;
    member->exit_by = deadline;
    fk_timer_start(member->loop, &member->drain_deadline,
                   MAX(0, deadline - fk_loop_now(member->loop)));
}

static fk__member *allocate(fk_loop *loop)
{
    fk__member *member = malloc(sizeof *member);
    if (member)
        *member = (fk__member){
            .loop = loop,
            .control = { .ready = read_control, .arg = member, .fd = -1 },
            .arena_fd = -1,
            .watchdog = { .run = check_heartbeat, .arg = member },
            .drain_deadline = { .run = end_overdue_drain, .arg = member },
            .probed = true,
        };
    return member;
}

int fk__member_new(fk__member **out, fk_loop *loop, size_t memory, int *worker_control)
{
    fk__member *member = allocate(loop);
    if (!member)
        return -ENOMEM;

    int err = fk__queue_open(&member->queue, loop);
    if (!err)
        err = fk__arena_create(memory, &member->arena_fd);
    if (!err)
        err = fk__arena_view(member->arena_fd, &member->arena);
    if (!err)
        err = fk__ipc_pair(&member->control.fd, worker_control);
    if (!err && (err = fk_watch_set(loop, &member->control, FK_READABLE)))
        close(*worker_control);
    if (err)
        fk__member_free(member);
    else
        *out = member;
    return err;
}

/* A dead one has only its queue left. */
enum { NEAR_END, FAR_END, CONTROL, ARENA, DESCRIPTORS };

struct saved {
    int slot;
    pid_t pid;
    uint32_t generation;
    fk__member_state state;
    fk_time ready_at, exit_by, watchdog_timeout, silence;
    uint64_t handed;
    bool available, wants_to_retire, draining, probed;
};

int fk__member_save(const fk__member *member, fk__estate *estate)
{
    struct saved saved = { .slot = member->slot,
                           .pid = member->pid,
                           .generation = member->generation,
                           .state = member->state,
                           .ready_at = member->ready_at,
                           .exit_by = member->exit_by,
                           .watchdog_timeout = member->watchdog_timeout,
                           .silence = member->silence,
                           .handed = member->queue.handed,
                           .available = member->available,
                           .wants_to_retire = member->wants_to_retire,
                           .draining = member->draining,
                           .probed = member->probed };
    fk__record_fds fds = { member->state == FK__DEAD ? CONTROL : DESCRIPTORS,
                           { member->queue.near_end.fd, member->queue.far_end, member->control.fd,
                             member->arena_fd } };
    return fk__estate_add(estate, FK__RECORD_WORKER, "", fds, &saved, sizeof saved) ? 0 : -ENOMEM;
}

static int resume_watching(fk__member *member, const struct saved *saved, const int *fds)
{
    member->control.fd = fds[CONTROL];
    member->arena_fd = fds[ARENA];
    if (member->state < FK__DISMISSED)
        fk__member_attach(member, member->pid, saved->watchdog_timeout);
    if (saved->draining)
        expect_exit(member, saved->exit_by);
    int err = fk__arena_view(member->arena_fd, &member->arena);
    return err ? err : fk_watch_set(member->loop, &member->control, FK_READABLE);
}

int fk__member_restore(fk__member **out, fk_loop *loop, const fk__record *record)
{
    const struct saved *saved = (const void *)record->data;
    const int *fds = record->fds.at;
    fk__member *member = *out = allocate(loop);
    if (!member)
        return -ENOMEM;
    member->slot = saved->slot;
    member->pid = saved->pid;
    member->generation = saved->generation;
    member->state = saved->state;
    member->ready_at = saved->ready_at;
    member->silence = saved->silence;
    member->available = saved->available;
    member->outdated = member->wants_to_retire = saved->wants_to_retire;
    member->probed = saved->probed;

    int err = fk__queue_adopt(&member->queue, loop, fds[NEAR_END], fds[FAR_END], saved->handed);
    return err || member->state == FK__DEAD ? err : resume_watching(member, saved, fds);
}

void fk__member_bury(fk__member *member)
{
    if (member->state == FK__DEAD)
        return;
    member->state = FK__DEAD;
    member->available = false;
    fk_timer_cancel(member->loop, &member->watchdog);
    fk_timer_cancel(member->loop, &member->drain_deadline);
    fk_watch_set(member->loop, &member->control, 0);
    if (member->control.fd >= 0)
        close(member->control.fd);
    if (member->arena)
        fk__arena_unview(member->arena);
    if (member->arena_fd >= 0)
        close(member->arena_fd);
}

void fk__member_free(fk__member *member)
{
    fk__member_bury(member);
    fk__queue_close(&member->queue);
    free(member);
}

void fk__member_attach(fk__member *member, pid_t pid, fk_time watchdog_timeout)
{
    member->pid = pid;
    member->watchdog_timeout = watchdog_timeout;
    if (watchdog_timeout > 0)
        fk_timer_start_fixed_delay(member->loop, &member->watchdog, heartbeat_interval(member),
                                   heartbeat_interval(member));
}

void fk__member_check_queue(fk__member *member)
{
    if (member->queue.stalled && member->available) {
        probe(member);
        member->available = !member->probed;
    }
}

void fk__member_set_budget(const fk__member *member, size_t bytes)
{
    fk__control_send(member->control.fd,
                     (fk__control){ .type = FK__CONTROL_BUDGET, .count = bytes });
}

static void send_away(fk__member *member, fk__control_type how, fk_time timeout)
{
    if (member->draining || member->state == FK__DEAD)
        return;
    fk__control_send(member->control.fd, (fk__control){ .type = how, .timeout = timeout });
    expect_exit(member,
                fk_time_after(fk_loop_now(member->loop), fk_time_after(timeout, EXIT_GRACE)));
    kill(member->pid, SIGCONT); /* A stopped worker could not finish its connections. */
}

void fk__member_drain(fk__member *member, fk_time timeout)
{
    fk__queue_refuse_returns(&member->queue);
    send_away(member, FK__CONTROL_DRAIN, timeout);
}

void fk__member_dismiss(fk__member *member)
{
    if (member->state >= FK__DISMISSED)
        return;
    member->state = FK__DISMISSED;
    member->available = false;
    fk_timer_cancel(member->loop, &member->watchdog);
    shutdown(member->control.fd, SHUT_WR);
}

void fk__member_retire(fk__member *member, const fk__worker_config *heirs)
{
    if (member->state < FK__DISMISSED)
        fk__state_versions_send(&heirs->state_versions, heirs->listeners, heirs->listener_count,
                                !member->former, member->control.fd);
    send_away(member, FK__CONTROL_MIGRATE, heirs->drain_timeout);
    fk__member_dismiss(member);
}

void fk__member_kill(fk__member *member, const char *why)
{
    if (member->state == FK__DEAD || member->why_killed)
        return;
    member->why_killed = why;
    member->available = false;
    kill(member->pid, SIGKILL);
}

uint64_t fk__member_load(const fk__member *member)
{
    return member->queue.handed + member->outbox_count -
           atomic_load_explicit(&member->arena->connections_closed, memory_order_relaxed);
}
