/* Reading a socket: a bounded batch for each readiness, so that no peer starves the others. */
#include "lib/buffer/block.h"
#include "lib/net/replies.h"
#include "lib/net/socket.h"

#include <errno.h>
#include <sys/param.h>

enum { MAX_READS = 16, SPARE_SIZE = 4096, DISCARD_SIZE = 64 * 1024 };

const fk_type fk_hangup_type = { .name = "hangup", .size = sizeof(fk_hangup) };

/* Returns how many bytes arrived, 0 at the end of input, or -errno. */
static ssize_t receive(const fk_ctx *head, void *room, size_t size)
{
    ssize_t received = recv(fk__socket_of(head)->watch.fd, room, size, 0);

    if (received > 0 && fk__socket_is_metered(head))
        fk_counter_add(fk__socket_listener_config(head)->received, (size_t)received);
    if (received >= 0)
        return received;
    return errno == EINTR ? -EAGAIN : -errno;
}

static ssize_t read_into(fk_ctx *head, char *room, size_t size, fk_block *owner)
{
    ssize_t received = receive(head, room, size);

    if (received > 0)
        fk_fire_read(head, FK_MSG(fk_bytes, (&(fk_bytes){ room, (size_t)received, owner })));
    return received;
}

/* With the pool spent, reading goes on from the stack: it may be what frees memory. */
static ssize_t sip(fk_ctx *head, size_t size)
{
    char spare[SPARE_SIZE];

    return read_into(head, spare, MIN(size, sizeof spare), NULL);
}

static ssize_t read_once(fk_ctx *head, size_t size)
{
    fk_block *block = fk__block_new(size);
    if (!block)
        return sip(head, size);

    ssize_t received = read_into(head, block->data, size, block);
    fk__block_release(block);
    return received;
}

/* Returns as receive() does. A read that does not fill its buffer has emptied the socket. */
static ssize_t read_batch(fk_ctx *head)
{
    fk__receive_size *size = &fk__socket_of(head)->receive_size;
    size_t total = 0;
    ssize_t received;
    int reads = 0;

    do {
        size_t guess = fk__receive_size_guess(size);
        received = read_once(head, guess);
        total += received > 0 ? (size_t)received : 0;
        if (received != (ssize_t)guess)
            break;
        fk__socket_of(head)->said_all = false; /* more may wait behind a full buffer */
        fk__receive_size_record(size, guess);
    } while (++reads < MAX_READS && !head->channel->pauses && !head->channel->closing);
    if (total == 0)
        return received;
    fk__receive_size_record(size, total);
    return received == -EAGAIN ? (ssize_t)total : received;
}

/* Closing with unread input would reset the connection, and the last output with it. */
static ssize_t discard(const fk_ctx *head, fk__socket *socket)
{
    char unwanted[DISCARD_SIZE];

    socket->heard = true;
    return receive(head, unwanted, sizeof unwanted);
}

static ssize_t deliver(fk_ctx *head, fk__socket *socket)
{
    bool is_rationed = fk__socket_is_rationed(head);
    fk__replies replies;

    fk__replies_open(&replies, head,
                     is_rationed ? 0 : fk__socket_high_water(fk__socket_options(head)));
    socket->reading = true;
    ssize_t outcome = is_rationed ? sip(head, SPARE_SIZE) : read_batch(head);
    if (outcome != -EAGAIN)
        fk_fire_read_complete(head);
    socket->reading = false;
    fk__socket_flush(head);
    fk__replies_close(&replies);
    return outcome;
}

void fk__socket_hang_up(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);
    bool is_news = !socket->hung_up && !head->channel->closing;

    socket->hung_up = true;
    fk__socket_watch(head);
    if (is_news)
        fk_fire_event(head, FK_MSG(fk_hangup, &(fk_hangup){ 0 }));
}

static void end_input(fk_ctx *head, fk__socket *socket)
{
    socket->input_ended = true;
    fk__socket_hang_up(head);
    if (!head->channel->closing)
        fk_fire_input_end(head);
    if (socket->output_ended)
        fk__channel_flush_later(head->channel);
}

static void break_off(fk_ctx *head, const fk__socket *socket, int err)
{
    fk__socket_hang_up(head);
    if (socket->lingering)
        fk_abort(head);
    else
        fk_fail(head, err);
}

void fk__socket_receive(fk_ctx *head)
{
    fk__channel *channel = head->channel;
    fk__socket *socket = fk__socket_of(head);

    socket->said_all = false;
    if (socket->blocked) /* the mark may have fallen since the last write */
        fk__socket_check_high_water(head);

    /* Most pauses end before more input comes, and so cost no system call. */
    if (!channel->closing && (channel->pauses || channel->waking)) {
        socket->input_waits = !channel->waking;
        fk__socket_watch(head);
        return;
    }

    ssize_t outcome = channel->closing ? discard(head, socket) : deliver(head, socket);
    if (outcome == 0)
        end_input(head, socket);
    else if (outcome < 0 && outcome != -EAGAIN)
        break_off(head, socket, (int)outcome);
}
