/*
 * Passes over the channels, a few in each turn. A connection is the worker's until the kernel has
 * taken its message, and the master's from then on.
 */
#include "worker/migration.h"

#include "lib/ipc/handoff.h"
#include "lib/loop/arena.h"
#include "lib/net/socket.h"
#include "lib/pipeline/migration.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#define PASS_INTERVAL FK_MS(5)
#define WIDEN_AFTER FK_MS(250)
#define FIRST_SPELL FK_MS(25)
#define LONGEST_SPELL FK_SECONDS(2)

/* A turn's work, in bytes saved; looking at a channel counts for some too. */
enum { WORK_PER_TURN = 1 << 20, WORK_PER_CHANNEL = WORK_PER_TURN / 128 };

static void set_settling(fk_ctx *head, bool settling)
{
    fk__socket *socket = fk__socket_of(head);

    if (socket->settling == settling)
        return;
    socket->settling = settling;
    if (settling)
        head->channel->pauses++;
    else
        fk__channel_end_pause(head->channel);
}

static void leave_in_place(fk_ctx *head)
{
    head->channel->moving = false;
    set_settling(head, false);
}

void fk__migration_stop(fk__migration *migration)
{
    fk_loop *loop = migration->intake->loop;

    migration->wanted = 0;
    fk_watch_set(loop, &migration->queue, 0);
    fk_timer_cancel(loop, &migration->next_pass);
    for (uint32_t slot = 0; slot < fk__loop_registry_size(loop); slot++) {
        fk_ctx *head = fk__socket_accepted_at(loop, slot);
        if (head)
            leave_in_place(head);
    }
}

/* The watch goes first: it would outlive the descriptor. Returns 0 or -errno. */
static int send_away(const fk__migration *migration, fk_ctx *head, fk_bytes state)
{
    fk__socket *socket = fk__socket_of(head);
    fk__handoff handoff = {
        .fd = socket->watch.fd,
        .listener = (uint32_t)(fk__socket_listener_config(head) - migration->intake->adoptions),
    };
    int err = fk__handoff_set_state(&handoff, state);
    if (err)
        return err;

    fk_watch_set(migration->intake->loop, &socket->watch, 0);
    int sent = fk__handoff_send(migration->queue.fd, &handoff, 1);
    if (sent < 0) {
        fk__handoff_drop_state(&handoff);
        fk__socket_watch(head);
        return sent;
    }
    socket->watch.fd = -1;
    fk__channel_leave(head->channel);
    return 0;
}

/* Output that many channels share here takes a copy for each in the next worker. */
static size_t allowance_for(fk_loop *loop)
{
    return fk__pool_in_use(fk__loop_pool(loop)) + fk_loop_spare_memory(loop) / 2;
}

static int save(const fk__migration *migration, fk_ctx *head, fk_buf *state)
{
    const fk__listener_config *listener_config = fk__socket_listener_config(head);
    size_t id = (size_t)(listener_config - migration->intake->adoptions);

    if (migration->wanted == FK__EVERY_CONNECTION &&
        !fk__state_versions_cover_channel(&migration->heirs, id, listener_config->pipeline, head))
        return -ENOTSUP;
    if (fk_queued_output(head) > migration->allowance)
        return -EAGAIN;
    return fk__channel_save(head->channel, listener_config->pipeline, state);
}

/* Returns how much was saved. A shortage of any kind is waited out, as a restless handler is. */
static size_t try_to_move(fk__migration *migration, fk_ctx *head)
{
    fk_buf state = { 0 };
    bool all = migration->wanted == FK__EVERY_CONNECTION;
    size_t output = fk_queued_output(head);
    int refusal = save(migration, head, &state);
    int err = refusal ? refusal : send_away(migration, head, fk_buf_bytes(&state));
    size_t size = fk_buf_len(&state);
    fk_buf_clear(&state);

    if (!err) {
        migration->wanted -= all ? 0 : 1;
        migration->allowance -= output;
    } else if (refusal && refusal != -EAGAIN) {
        fk__socket_of(head)->staying = all;
        leave_in_place(head);
    } else if (err == -EPIPE || err == -ECONNRESET) {
        migration->wanted = 0;
    } else {
        bool needed = ++migration->restless <= migration->wanted;
        head->channel->moving = true;
        set_settling(head, refusal && needed && migration->pausing);
    }
    return size;
}

static bool may_move(const fk_ctx *head)
{
    const fk__socket *socket = fk__socket_of(head);
    return socket->adopted && !socket->staying && !socket->draining && fk_is_open(head);
}

static bool has_room(const fk__migration *migration)
{
    return poll(&(struct pollfd){ .fd = migration->queue.fd, .events = POLLOUT }, 1, 0) > 0;
}

static void end_pass(fk__migration *migration)
{
    fk_loop *loop = migration->intake->loop;

    fk_watch_set(loop, &migration->queue, 0);
    fk_timer_start(loop, &migration->next_pass, PASS_INTERVAL);
    if (migration->restless == 0 && migration->wanted != FK__EVERY_CONNECTION)
        migration->wanted = 0;
    migration->slot = 0;
    migration->restless = 0;
}

/* Asking makes a channel wind down. So the others are asked only if these are slow to get quiet. */
static bool has_asked_enough(const fk__migration *migration)
{
    return migration->restless >= migration->wanted &&
           fk_loop_now(migration->intake->loop) < migration->widen_at;
}

static void go_on(void *arg, unsigned events)
{
    fk__migration *migration = arg;
    const fk_loop *loop = migration->intake->loop;

    if (events & FK_BROKEN) /* the master is stopping, or dead */
        migration->wanted = 0;
    for (size_t work = 0; work < WORK_PER_TURN && migration->wanted > 0;) {
        if (migration->slot == fk__loop_registry_size(loop) || has_asked_enough(migration)) {
            end_pass(migration);
            break;
        }
        fk_ctx *head = fk__socket_accepted_at(loop, migration->slot++);
        if (!head || !may_move(head))
            continue;
        work += WORK_PER_CHANNEL + try_to_move(migration, head);
        if (head->channel->moved && !has_room(migration))
            break;
    }
    if (migration->wanted == 0)
        fk__migration_stop(migration);
}

static void change_spell(fk__migration *migration, fk_time now)
{
    migration->pausing = !migration->pausing;
    if (migration->pausing)
        migration->spell = MIN(2 * migration->spell, LONGEST_SPELL);
    migration->spell_end = now + (migration->pausing ? migration->spell : migration->spell / 4);
}

/* The timer runs on during the pass, which a master that does not read could hold up for ever. */
static void begin_pass(void *arg)
{
    fk__migration *migration = arg;
    fk_loop *loop = migration->intake->loop;
    fk_time now = fk_loop_now(loop);

    if (now >= migration->give_up_at || fk_watch_set(loop, &migration->queue, FK_WRITABLE) < 0) {
        fk__migration_stop(migration);
        return;
    }
    if (now >= migration->spell_end)
        change_spell(migration, now);
    fk_timer_start(loop, &migration->next_pass, migration->give_up_at - now);
}

int fk__migration_hand_over(const fk__migration *migration, fk_bytes state)
{
    fk__handoff handoff = { .fd = eventfd(0, EFD_CLOEXEC), .listener = FK__NO_LISTENER };
    if (handoff.fd < 0)
        return -errno;

    int err = fk__handoff_set_state(&handoff, state);
    if (!err)
        err = fk__handoff_send(migration->queue.fd, &handoff, 1);
    if (err < 0)
        fk__handoff_close(&handoff);
    return err == -ECONNRESET ? -EPIPE : MIN(err, 0);
}

int fk__migration_open(fk__migration *migration, const fk__intake *intake)
{
    /* A descriptor has one watch, and the intake's is on the original. */
    int queue = fcntl(intake->queue.fd, F_DUPFD_CLOEXEC, 0);
    if (queue < 0)
        return -errno;
    *migration = (fk__migration){
        .intake = intake,
        .queue = { .ready = go_on, .arg = migration, .fd = queue },
        .next_pass = { .run = begin_pass, .arg = migration },
    };
    return 0;
}

void fk__migration_close(fk__migration *migration)
{
    if (!migration->intake)
        return;
    fk__migration_stop(migration);
    close(migration->queue.fd);
    free(migration->heirs.items);
}

void fk__migration_start(fk__migration *migration, uint64_t count, fk_time patience)
{
    fk_time now = fk_loop_now(migration->intake->loop);

    migration->wanted = count;
    migration->give_up_at = fk_time_after(now, patience);
    migration->widen_at = now + WIDEN_AFTER;
    migration->allowance = allowance_for(migration->intake->loop);
    migration->slot = 0;
    migration->restless = 0;
    migration->pausing = false;
    migration->spell = FIRST_SPELL / 2;
    migration->spell_end = now + PASS_INTERVAL;
    begin_pass(migration);
}
