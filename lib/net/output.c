/* Writing a socket: water marks, waiting for room, and the end of the output. */
#include "lib/net/replies.h"
#include "lib/net/socket.h"
#include "lib/pipeline/completion.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

enum { DEFAULT_MAX_QUEUED = 64 << 20, DEFAULT_WRITE_SECONDS = 60, MAX_LINGER_SECONDS = 30 };

/* A message, so that it keeps its place behind what other handlers still hold. */
const fk_type fk_output_end_type = { .name = "end of output" };

void fk_end_output(fk_ctx *ctx)
{
    fk_write(ctx, (fk_msg){ .type = &fk_output_end_type });
}

static size_t low_water(const fk_ctx *head)
{
    const fk_socket_options *options = fk__socket_options(head);

    if (fk__socket_is_rationed(head))
        return 0;
    return options->low_water ? options->low_water : fk__socket_high_water(options) / 2;
}

static size_t high_water(const fk_ctx *head)
{
    bool is_hoarding = fk__socket_of(head)->blocked && fk__socket_is_rationed(head);

    return is_hoarding ? 0 : fk__socket_high_water(fk__socket_options(head));
}

static bool can_be_writable_again(const fk_ctx *head)
{
    return head->full && !head->channel->closing &&
           fk__outbound_backlog(fk__socket_of(head)->output) <= low_water(head);
}

/* A client that stopped reading on full output could deadlock with a server that does the same. */
void fk__socket_check_high_water(fk_ctx *head)
{
    const fk__socket *socket = fk__socket_of(head);

    if (head->full || fk__outbound_backlog(socket->output) <= high_water(head))
        return;
    if (socket->accepted && !fk__socket_options(head)->full_duplex)
        fk_pause(head);
    fk_set_full(head, true);
}

void fk__socket_check_low_water(fk_ctx *head)
{
    if (!can_be_writable_again(head))
        return;
    fk_resume(head);
    fk_set_full(head, false);
}

static int enqueue(fk__socket *socket, const fk_socket_options *options, fk_msg msg)
{
    size_t max_queued = options->max_queued ? options->max_queued : DEFAULT_MAX_QUEUED;

    if (msg.type == &fk_output_end_type) {
        socket->output_ending = true;
        return 0;
    }
    if (fk__outbound_memory(socket->output) > max_queued)
        return -ENOBUFS;
    return fk__outbound_add(&socket->output, msg);
}

/* After the end of the output, a receipt is still good until a write has been dropped. */
static bool is_too_late(fk_ctx *head, fk__socket *socket, fk_msg msg)
{
    if (!socket->output_ending || msg.type == &fk_output_end_type)
        return false;
    if (msg.type != &fk__receipt_type)
        socket->dropped = true;
    else if (socket->dropped)
        fk__completions_reach(head->channel, msg, -EPIPE);
    return socket->dropped;
}

void fk__socket_write(fk_ctx *head, fk_msg msg)
{
    fk__socket *socket = fk__socket_of(head);
    if (head->channel->closing || is_too_late(head, socket, msg))
        return;

    fk__replies *replies = socket->output ? NULL : fk__replies_of(head);
    if (replies && fk__replies_add(replies, msg))
        return;

    int err = replies ? fk__replies_queue(replies, &socket->output) : 0;
    if (!err)
        err = enqueue(socket, fk__socket_options(head), msg);
    if (err) {
        fk_fail(head, err);
        return;
    }
    if (!socket->reading)
        fk__channel_flush_later(head->channel);
    fk__socket_check_high_water(head);
}

static void set_blocked(fk_ctx *head, fk__socket *socket, bool blocked)
{
    fk_time timeout = fk__socket_options(head)->write_timeout;

    if (!timeout)
        timeout = FK_SECONDS(DEFAULT_WRITE_SECONDS);
    socket->blocked = blocked;
    fk_set_deadline(head, blocked ? timeout : FK_NEVER);
    fk__socket_watch(head);
}

/* With both directions ended there is nothing left to do; otherwise a close waits for the peer. */
static void end_output(fk_ctx *head, fk__socket *socket)
{
    const fk__channel *channel = head->channel;
    bool has_read_all = channel->closing
                            ? fk__socket_is_done_reading(head)
                            : socket->input_ended && !channel->pauses && !channel->waking;

    if (!socket->output_ended)
        shutdown(socket->watch.fd, SHUT_WR);
    socket->output_ended = true;
    if (has_read_all) {
        fk_abort(head);
    } else if (channel->closing && !socket->lingering) {
        socket->lingering = true;
        fk_set_deadline(head, FK_SECONDS(1));
    }
}

void fk__socket_send(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);
    if (socket->watch.fd < 0 || head->channel->ended)
        return;

    /* The last bytes wait for the shutdown, which then takes no packet of its own. */
    bool is_last = socket->output_ending || head->channel->closing;
    int flags = MSG_NOSIGNAL | (is_last ? MSG_MORE : 0);
    uint64_t sent;
    fk__replies *replies = fk__replies_of(head);
    int err =
        replies && replies->len > 0
            ? fk__replies_send(replies, socket->watch.fd, flags, &socket->output, &sent)
            : fk__outbound_send(&socket->output, socket->watch.fd, flags, head->channel, &sent);
    if (fk__socket_is_metered(head))
        fk_counter_add(fk__socket_listener_config(head)->sent, sent);
    if (err) {
        fk_fail(head, err);
        return;
    }

    bool empty = !socket->output;
    if (!empty || socket->blocked)
        set_blocked(head, socket, !empty);
    if (empty && is_last)
        end_output(head, socket);
    if (can_be_writable_again(head))
        fk__channel_wake(head->channel);
}

void fk__socket_flush(fk_ctx *head)
{
    if (!fk__socket_of(head)->blocked)
        fk__socket_send(head);
}

/* Goes on while the peer is still sending, or has yet to receive what was sent. */
static void linger(fk_ctx *head, fk__socket *socket)
{
    int undelivered = 0;

    ioctl(socket->watch.fd, SIOCOUTQ, &undelivered);
    if ((socket->heard || undelivered > 0) && ++socket->seconds_lingered < MAX_LINGER_SECONDS)
        fk_set_deadline(head, FK_SECONDS(1));
    else
        fk_abort(head);
    socket->heard = false;
}

/* The kernel reports room only when there is plenty, so a slow reader gets one more try. */
void fk__socket_meet_deadline(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);
    uint64_t backlog = fk__outbound_backlog(socket->output);

    if (socket->lingering) {
        linger(head, socket);
        return;
    }
    fk__socket_send(head);
    if (fk__outbound_backlog(socket->output) == backlog)
        fk_fail(head, -ETIMEDOUT);
}
