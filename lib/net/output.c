/* Writing a socket: the queue, its water marks, gathered sends, and the end of the output. */
#include "lib/net/socket.h"

#include <fyke/log.h>

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

enum {
    DEFAULT_HIGH_WATER = 64 * 1024,
    DEFAULT_MAX_QUEUED = 64 << 20,
    DEFAULT_WRITE_SECONDS = 60,
    MAX_SENDS = 16,
    MAX_SEGMENTS = 256,
    MAX_LINGER_SECONDS = 30,
};

/* A message, so that it keeps its place behind what other handlers still hold. */
static const fk_type end_of_output = { .name = "end of output" };

void fk_end_output(fk_ctx *ctx)
{
    fk_write(ctx, (fk_msg){ .type = &end_of_output });
}

static size_t high_water(const fk_socket_options *options)
{
    return options->high_water ? options->high_water : DEFAULT_HIGH_WATER;
}

static bool can_be_writable_again(const fk_ctx *head)
{
    const fk_socket_options *options = fk__socket_options(head);

    return head->channel->unwritable && !head->channel->closing &&
           fk__socket_of(head)->output.len <=
               (options->low_water ? options->low_water : high_water(options) / 2);
}

/* A client that stopped reading on full output could deadlock with a server that does the same. */
static void check_high_water(fk_ctx *head, const fk__socket *socket)
{
    if (head->channel->unwritable || socket->output.len <= high_water(fk__socket_options(head)))
        return;
    head->channel->unwritable = true;
    if (socket->accepted)
        fk_pause(head);
    fk_fire_writability(head, false);
}

void fk__socket_check_low_water(fk_ctx *head)
{
    if (!can_be_writable_again(head))
        return;
    head->channel->unwritable = false;
    fk_resume(head);
    fk_fire_writability(head, true);
}

static int enqueue(fk__socket *socket, const fk_socket_options *options, fk_msg msg)
{
    if (socket->output.len > (options->max_queued ? options->max_queued : DEFAULT_MAX_QUEUED))
        return -ENOBUFS;
    if (msg.type == &fk_bytes_type)
        return fk_chain_add(&socket->output, *FK_AS(fk_bytes, msg));
    if (msg.type == &fk_chain_type)
        return fk_chain_add_all(&socket->output, FK_AS(fk_chain, msg));
    if (msg.type == &end_of_output) {
        socket->output_ending = true;
        return 0;
    }
    fk_log(FK_LOG_ERROR, "no handler encoded a message of type %s for the socket", msg.type->name);
    return -EINVAL;
}

void fk__socket_write(fk_ctx *head, fk_msg msg)
{
    fk__socket *socket = fk__socket_of(head);
    if (socket->output_ending || head->channel->closing)
        return;

    int err = enqueue(socket, fk__socket_options(head), msg);
    if (err) {
        fk_fail(head, err);
        return;
    }
    if (!socket->reading)
        fk__channel_flush_later(head->channel);
    check_high_water(head, socket);
}

/* Returns how many bytes went, or -1 and errno. Stores how many were offered. */
static ssize_t send_front(int fd, const fk_chain *output, size_t *offered)
{
    if (output->first == output->last) {
        *offered = output->len;
        return send(fd, fk_chain_part_bytes(output->first).ptr, output->len, MSG_NOSIGNAL);
    }

    struct iovec segments[MAX_SEGMENTS];
    struct msghdr message = { .msg_iov = segments };
    *offered = 0;
    for (const fk_chain_part *part = output->first; part && message.msg_iovlen < MAX_SEGMENTS;
         part = fk_chain_part_next(part)) {
        fk_bytes bytes = fk_chain_part_bytes(part);
        segments[message.msg_iovlen++] = (struct iovec){ (void *)bytes.ptr, bytes.len };
        *offered += bytes.len;
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

/* Sends until the queue is empty, the socket is full, or others have waited long enough. */
static int send_some(fk__socket *socket)
{
    for (int sends = 0; socket->output.len && sends < MAX_SENDS; sends++) {
        size_t offered;
        ssize_t sent = send_front(socket->watch.fd, &socket->output, &offered);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR ? 0 : -errno;
        fk_chain_consume(&socket->output, (size_t)sent);
        if ((size_t)sent < offered)
            break;
    }
    return 0;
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
    if (socket->input_ended && head->channel->closing) {
        fk_abort(head);
        return;
    }
    if (!socket->output_ended)
        shutdown(socket->watch.fd, SHUT_WR);
    socket->output_ended = true;
    if (socket->input_ended && !head->channel->pauses && !head->channel->waking) {
        fk_abort(head);
    } else if (head->channel->closing && !socket->lingering) {
        socket->lingering = true;
        fk_set_deadline(head, FK_SECONDS(1));
    }
}

void fk__socket_send(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);
    if (socket->watch.fd < 0 || head->channel->ended)
        return;

    int err = send_some(socket);
    if (err) {
        fk_fail(head, err);
        return;
    }
    if (socket->output.len || socket->blocked)
        set_blocked(head, socket, socket->output.len > 0);
    if (!socket->output.len && (socket->output_ending || head->channel->closing))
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
    size_t queued = socket->output.len;

    if (socket->lingering) {
        linger(head, socket);
        return;
    }
    fk__socket_send(head);
    if (socket->output.len == queued)
        fk_fail(head, -ETIMEDOUT);
}
