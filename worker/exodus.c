/*
 * Passes over the channels, a few in each turn. A connection is the worker's until the kernel has
 * taken its message, and the master's from then on.
 */
#include "worker/exodus.h"

#include "lib/ipc/handoff.h"
#include "lib/net/socket.h"
#include "lib/pipeline/migration.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/param.h>
#include <unistd.h>

#define PASS_INTERVAL FK_MS(5)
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

void fk__exodus_stop(fk__exodus *exodus)
{
    fk_loop *loop = exodus->intake->loop;

    exodus->wanted = 0;
    fk_watch_set(loop, &exodus->queue, 0);
    fk_timer_cancel(loop, &exodus->next_pass);
    for (uint32_t slot = 0; slot < fk__resident_slots(loop); slot++) {
        fk_ctx *head = fk__socket_accepted_at(loop, slot);
        if (head)
            set_settling(head, false);
    }
}

/* The watch goes first: it would outlive the descriptor. Returns 0 or -errno. */
static int send_away(const fk__exodus *exodus, fk_ctx *head, fk_bytes state)
{
    fk__socket *socket = fk__socket_of(head);
    fk__handoff handoff = {
        .fd = socket->watch.fd,
        .listener = (uint32_t)(fk__socket_adoption(head) - exodus->intake->adoptions),
    };
    int err = fk__handoff_set_state(&handoff, state);
    if (err)
        return err;

    fk_watch_set(exodus->intake->loop, &socket->watch, 0);
    int sent = fk__handoff_send(exodus->queue.fd, &handoff, 1);
    if (sent < 0) {
        fk__handoff_drop_state(&handoff);
        fk__socket_watch(head);
        return sent;
    }
    socket->watch.fd = -1;
    fk__channel_leave(head->channel);
    return 0;
}

/* Returns how much was saved. A shortage of any kind is waited out, as a restless handler is. */
static size_t try_to_move(fk__exodus *exodus, fk_ctx *head)
{
    fk_buf state = { 0 };
    bool all = exodus->wanted == FK__EVERY_CONNECTION;
    const fk__adoption *adoption = fk__socket_adoption(head);
    int refusal = all && !adoption->welcome
                      ? -ENOTSUP
                      : fk__channel_save(head->channel, adoption->pipeline, &state);
    int err = refusal ? refusal : send_away(exodus, head, fk_buf_bytes(&state));
    size_t size = fk_buf_len(&state);
    fk_buf_clear(&state);

    if (!err) {
        exodus->wanted -= all ? 0 : 1;
    } else if (refusal && refusal != -EAGAIN) {
        fk__socket_of(head)->staying = all;
        set_settling(head, false);
    } else if (err == -EPIPE || err == -ECONNRESET) {
        exodus->wanted = 0;
    } else {
        bool needed = ++exodus->restless <= exodus->wanted;
        set_settling(head, refusal && needed && exodus->pausing);
    }
    return size;
}

static bool may_move(const fk_ctx *head)
{
    const fk__socket *socket = fk__socket_of(head);
    return socket->adopted && !socket->staying && !socket->draining && fk_is_open(head);
}

static bool has_room(const fk__exodus *exodus)
{
    return poll(&(struct pollfd){ .fd = exodus->queue.fd, .events = POLLOUT }, 1, 0) > 0;
}

static void end_pass(fk__exodus *exodus)
{
    fk_loop *loop = exodus->intake->loop;

    fk_watch_set(loop, &exodus->queue, 0);
    fk_timer_start(loop, &exodus->next_pass, PASS_INTERVAL);
    if (exodus->restless == 0 && exodus->wanted != FK__EVERY_CONNECTION)
        exodus->wanted = 0;
    exodus->slot = 0;
    exodus->restless = 0;
}

static void go_on(void *arg, unsigned events)
{
    fk__exodus *exodus = arg;
    const fk_loop *loop = exodus->intake->loop;

    if (events & FK_BROKEN) /* the master is stopping, or dead */
        exodus->wanted = 0;
    for (size_t work = 0; work < WORK_PER_TURN && exodus->wanted > 0;) {
        if (exodus->slot == fk__resident_slots(loop)) {
            end_pass(exodus);
            break;
        }
        fk_ctx *head = fk__socket_accepted_at(loop, exodus->slot++);
        if (!head || !may_move(head))
            continue;
        work += WORK_PER_CHANNEL + try_to_move(exodus, head);
        if (head->channel->moved && !has_room(exodus))
            break;
    }
    if (exodus->wanted == 0)
        fk__exodus_stop(exodus);
}

static void change_spell(fk__exodus *exodus, fk_time now)
{
    exodus->pausing = !exodus->pausing;
    if (exodus->pausing)
        exodus->spell = MIN(2 * exodus->spell, LONGEST_SPELL);
    exodus->spell_end = now + (exodus->pausing ? exodus->spell : exodus->spell / 4);
}

/* The timer runs on during the pass, which a master that does not read could hold up for ever. */
static void begin_pass(void *arg)
{
    fk__exodus *exodus = arg;
    fk_loop *loop = exodus->intake->loop;
    fk_time now = fk_loop_now(loop);

    if (now >= exodus->give_up_at || fk_watch_set(loop, &exodus->queue, FK_WRITABLE) < 0) {
        fk__exodus_stop(exodus);
        return;
    }
    if (now >= exodus->spell_end)
        change_spell(exodus, now);
    fk_timer_start(loop, &exodus->next_pass, exodus->give_up_at - now);
}

int fk__exodus_open(fk__exodus *exodus, const fk__intake *intake)
{
    /* A descriptor has one watch, and the intake's is on the original. */
    int queue = fcntl(intake->queue.fd, F_DUPFD_CLOEXEC, 0);
    if (queue < 0)
        return -errno;
    *exodus = (fk__exodus){
        .intake = intake,
        .queue = { .ready = go_on, .arg = exodus, .fd = queue },
        .next_pass = { .run = begin_pass, .arg = exodus },
    };
    return 0;
}

void fk__exodus_close(fk__exodus *exodus)
{
    if (!exodus->intake)
        return;
    fk__exodus_stop(exodus);
    close(exodus->queue.fd);
}

void fk__exodus_start(fk__exodus *exodus, uint64_t count, fk_time patience)
{
    fk_time now = fk_loop_now(exodus->intake->loop);

    exodus->wanted = count;
    exodus->give_up_at = fk_time_after(now, patience);
    exodus->slot = 0;
    exodus->restless = 0;
    exodus->pausing = false;
    exodus->spell = FIRST_SPELL / 2;
    exodus->spell_end = now + PASS_INTERVAL;
    begin_pass(exodus);
}
