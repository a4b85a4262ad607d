/* The socket stage as a handler, and its life from adoption to the close of its descriptor. */
#include "lib/net/socket.h"

#include "lib/net/replies.h"
#include "lib/pipeline/config.h"
#include "lib/pipeline/migration.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static void on_ready(void *arg, unsigned events)
{
    fk_ctx *head = arg;

    if (head->channel->ended) { /* it may be waiting for an offloaded handler */
        fk_watch_set(head->channel->loop, &fk__socket_of(head)->watch, 0);
        return;
    }
    if (events & FK_WRITABLE)
        fk__socket_send(head);
    if (events & FK_READABLE && !head->channel->ended)
        fk__socket_receive(head);
    if (events & FK_HANGUP)
        fk__socket_hang_up(head);
}

static void on_wake(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);

    fk__socket_check_low_water(head);
    if (head->channel->pauses)
        return;
    socket->input_waits = false;
    fk__socket_watch(head);
    if (socket->output_ended)
        fk__channel_flush_later(head->channel);
}

static void on_close(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);

    head->channel->closing = true;
    if (socket->watch.fd < 0 && !socket->output)
        fk_abort(head);
    fk__socket_watch(head);
    fk__channel_flush_later(head->channel);
}

static void report_closed(const fk__listener_config *listener_config)
{
    if (listener_config->on_closed)
        listener_config->on_closed(listener_config->arg);
}

/* A plain close would tell the peer that it has had all the output. */
static void reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
}

static void on_removed(fk_ctx *head)
{
    fk__socket *socket = fk__socket_of(head);

    fk_watch_set(head->channel->loop, &socket->watch, 0);
    if (socket->watch.fd >= 0 && !socket->output_ended && !head->channel->moved)
        reset_on_close(socket->watch.fd);
    if (socket->watch.fd >= 0)
        close(socket->watch.fd);
    socket->watch.fd = -1;
    fk__outbound_clear(&socket->output);
    if (socket->adopted)
        report_closed(fk__socket_listener_config(head));
    else if (socket->accepted)
        fk__config_drop((const char *)head->cfg - offsetof(fk_listener, socket));
    else
        free(fk_config(head));
}

static int descriptor(const fk_ctx *head)
{
    return fk__socket_of(head)->watch.fd;
}

static const fk__transport transport = {
    .handler = {
        .name = "socket",
        .state_size = sizeof(fk__socket),
        FK__UNHANDLED,
        .on_removed = on_removed,
        .on_write = fk__socket_write,
        .on_flush = fk__socket_flush,
        .on_close = on_close,
        .on_deadline = fk__socket_meet_deadline,
        .on_save = fk__socket_save,
        .on_restore = fk__socket_restore,
        .state_version = FK__SOCKET_STATE_VERSION,
    },
    .on_wake = on_wake,
    .descriptor = descriptor,
};

const fk_handler *fk__socket_handler(void)
{
    return &transport.handler;
}

static int new_channel(fk__channel **out, fk_loop *loop, const fk_socket_options *options)
{
    int err = fk__channel_new(out, loop, &transport, options);
    if (err)
        return err;

    fk_ctx *head = &(*out)->head;
    fk__socket_of(head)->watch = (fk_watch){ .ready = on_ready, .arg = head, .fd = -1 };
    return 0;
}

int fk__socket_new_client(fk__channel **out, fk_loop *loop, const fk_socket_options *options)
{
    fk_socket_options *copy = malloc(sizeof *copy);
    if (!copy)
        return -ENOMEM;
    *copy = options ? *options : (fk_socket_options){ 0 };

    int err = fk__socket_options_are_valid(copy) ? new_channel(out, loop, copy) : -EINVAL;
    if (err)
        free(copy);
    return err;
}

void fk__socket_start(fk__channel *channel, int fd)
{
    fk__socket_of(&channel->head)->watch.fd = fd;
    fk__socket_watch(&channel->head);
    fk__channel_flush_later(channel);
    fk__channel_activate(channel);
}

/* Whatever on_added writes was sent when the connection was new. */
static int resume(fk__channel *channel, const fk_stage *pipeline, fk_bytes state)
{
    fk__socket *socket = fk__socket_of(&channel->head);

    socket->blocked = true;
    int err = fk__channel_add_borrowed(channel, pipeline);
    socket->blocked = false;
    fk__outbound_clear(&socket->output);
    if (!err)
        err = fk__channel_restore(channel, pipeline, state);
    fk__socket_watch(&channel->head);
    fk__channel_flush_later(channel);
    return err;
}

/* The request is often there already. If answering it ends the channel, nothing is ever watched. */
static void greet(fk__channel *channel)
{
    fk__channel_flush_later(channel);
    fk__channel_activate(channel);
    if (!channel->ended && !channel->pauses)
        fk__socket_receive(&channel->head);
    if (!channel->ended)
        fk__socket_watch(&channel->head);
}

static int serve(fk__channel *channel, int fd, const fk_stage *pipeline, fk_bytes state)
{
    fk__socket *socket = fk__socket_of(&channel->head);
    const fk_socket_options *options = fk__socket_options(&channel->head);

    if (options->send_buffer) /* a Unix socket does not inherit it from its listener */
        fk__socket_apply_options(fd, AF_UNIX, options);
    socket->watch.fd = fd;
    socket->accepted = true;
    if (state.len > 0)
        return resume(channel, pipeline, state);
    int err = fk__channel_add_borrowed(channel, pipeline);
    if (!err)
        greet(channel);
    return err;
}

int fk__socket_serve(fk_loop *loop, int fd, const fk_listener *listener)
{
    fk__channel *channel;
    int err = new_channel(&channel, loop, &listener->socket);

    if (err) {
        close(fd);
        return err;
    }
    fk__config_hold(listener);
    return serve(channel, fd, listener->pipeline, (fk_bytes){ 0 });
}

int fk__socket_adopt(fk_loop *loop, int fd, const fk__listener_config *listener_config,
                     fk_bytes state)
{
    fk__channel *channel;
    int err = new_channel(&channel, loop, &listener_config->options);

    if (err) {
        close(fd);
        report_closed(listener_config);
        return err;
    }
    fk__socket_of(&channel->head)->adopted = true;
    return serve(channel, fd, listener_config->pipeline, state);
}

fk_ctx *fk__socket_accepted_at(const fk_loop *loop, uint32_t slot)
{
    fk__channel *channel = fk__channel_at(loop, slot);
    bool is_socket = channel && fk__transport_of(channel) == &transport;

    return is_socket && fk__socket_of(&channel->head)->accepted ? &channel->head : NULL;
}

bool fk_peer_has_hung_up(const fk_ctx *ctx)
{
    return fk__transport_of(ctx->channel) == &transport && fk__socket_of(fk__head_of(ctx))->hung_up;
}

void fk_expect_no_input(fk_ctx *ctx)
{
    fk_ctx *head = fk__head_of(ctx);

    if (ctx->prev == head && fk__transport_of(ctx->channel) == &transport)
        fk__socket_of(head)->said_all = !fk__socket_of(head)->input_waits;
}

size_t fk_queued_output(const fk_ctx *ctx)
{
    bool is_socket = fk__transport_of(ctx->channel) == &transport;
    const fk__outbound *output = is_socket ? fk__socket_of(fk__head_of(ctx))->output : NULL;
    const fk__replies *replies = fk__replies_of(fk__head_of(ctx));
    size_t size = output ? output->bytes.len : replies ? replies->len : 0;

    for (fk_ctx *each = fk__head_of(ctx); each; each = fk__after(each))
        if (each->handler->held_output && !each->removed)
            size += each->handler->held_output(each);
    return size;
}

static int ask_address(const fk_ctx *ctx, fk_address *out, bool peer)
{
    const fk__transport *kind = fk__transport_of(ctx->channel);
    int fd = kind->descriptor ? kind->descriptor(fk__head_of(ctx)) : -1;
    fk_address address = { .len = sizeof address.local };

    if (fd < 0)
        return -ENOTCONN;
    if (peer ? getpeername(fd, &address.any, &address.len) < 0
             : getsockname(fd, &address.any, &address.len) < 0)
        return -errno;
    *out = address;
    return 0;
}

int fk_peer_address(const fk_ctx *ctx, fk_address *out)
{
    return ask_address(ctx, out, true);
}

int fk_local_address(const fk_ctx *ctx, fk_address *out)
{
    return ask_address(ctx, out, false);
}
