/* The channel that accepts connections, and serving them on the same loop. */
#include "lib/net/socket.h"
#include "lib/pipeline/config.h"

#include <fyke/log.h>

#include <errno.h>
#include <unistd.h>

enum { MAX_ACCEPTS = 16, SINGLE_TURNS = 7 };

/*
 * An accept that finds nobody costs a socket, made and thrown away. So after a batch of one, a few
 * turns take one connection each and do not look for another.
 */
struct listening {
    fk_watch watch;
    int single_turns;
};

static fk_watch *watch_of(const fk_ctx *head)
{
    return &((struct listening *)fk__state(head))->watch;
}

static int refuse_to_keep(void *copy)
{
    (void)copy;
    return -ENOTSUP;
}

const fk_type fk_accepted_type = { "accepted", sizeof(fk_accepted), refuse_to_keep, NULL };

static void watch_unless_paused(fk_ctx *head)
{
    int err = fk_watch_set(fk_loop_of(head), watch_of(head), fk_is_paused(head) ? 0 : FK_READABLE);

    if (err) {
        fk_log(FK_LOG_ERROR, "cannot watch a listener: %s", strerror(-err));
        fk_pause(head);
        fk_set_deadline(head, FK_SECONDS(1));
    }
}

/* The connection stays queued and the listener readable, so only a pause keeps the loop calm. */
static bool will_recur(int error)
{
    bool is_shortage = error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
    return is_shortage || error == EACCES || error == EPERM || error == EINVAL;
}

/* Returns whether to go on. Any other error is that of one connection, which is gone. */
static bool accept_one(fk_ctx *head)
{
    const fk_watch *watch = watch_of(head);
    int fd = -1;
    fk_accepted accepted = { .fd = &fd, .peer.len = sizeof accepted.peer.local };

    fd = accept4(watch->fd, &accepted.peer.any, &accepted.peer.len, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && will_recur(errno)) {
        fk_log(FK_LOG_WARN, "not accepting for a second: %s", strerror(errno));
        fk_pause(head);
        fk_set_deadline(head, FK_SECONDS(1));
    }
    if (fd < 0)
        return errno != EAGAIN;
    fk_fire_read(head, FK_MSG(fk_accepted, &accepted));
    if (fd >= 0)
        close(fd);
    return true;
}

static void on_ready(void *arg, unsigned events)
{
    fk_ctx *head = arg;
    struct listening *listening = fk_state(head);
    int limit = listening->single_turns > 0 ? 1 : MAX_ACCEPTS;
    int count = 0;

    (void)events;
    while (count < limit && fk_is_open(head) && !fk_is_paused(head) && accept_one(head))
        count++;
    if (limit == 1)
        listening->single_turns--;
    else if (count == 1)
        listening->single_turns = SINGLE_TURNS;
    fk_fire_read_complete(head);
    watch_unless_paused(head);
}

static void on_removed(fk_ctx *head)
{
    fk_watch *watch = watch_of(head);

    fk_watch_set(fk_loop_of(head), watch, 0);
    fk__listener_close(watch->fd);
}

static int descriptor(const fk_ctx *head)
{
    return watch_of(head)->fd;
}

static const fk__transport transport = {
    .handler = {
        .name = "listener",
        .state_size = sizeof(struct listening),
        FK__UNHANDLED,
        .on_removed = on_removed,
        .on_close = fk_abort,
        .on_deadline = fk_resume,
    },
    .on_wake = watch_unless_paused,
    .descriptor = descriptor,
};

int fk__listener_open(fk_loop *loop, int fd, const fk_stage *filters, fk_stage acceptor,
                      fk_ref *out)
{
    fk__channel *channel;
    int err = fk__channel_new(&channel, loop, &transport, NULL);
    if (err) {
        fk__listener_close(fd);
        return err;
    }

    fk_ctx *head = &channel->head;
    *watch_of(head) = (fk_watch){ .ready = on_ready, .arg = head, .fd = fd };
    err = fk__channel_add(channel, filters);
    if (!err)
        err = fk__channel_add(channel, FK_PIPELINE(acceptor));
    if (err)
        return err;
    if (out)
        *out = fk__channel_last(channel);
    watch_unless_paused(head);
    fk__channel_activate(channel);
    return 0;
}

static void serve_here(fk_ctx *ctx, fk_msg msg)
{
    const fk_listener *listener = fk_config(ctx);
    const fk_accepted *accepted = FK_AS(fk_accepted, msg);
    if (!accepted || *accepted->fd < 0)
        return;

    int err = fk__socket_serve(fk_loop_of(ctx), *accepted->fd, listener);
    *accepted->fd = -1;
    if (err)
        fk_log(FK_LOG_WARN, "cannot serve a connection: %s", strerror(-err));
}

/* The address and the filters are used only during fk_listen(). */
static void copy_listener(fk_copier *copier, void *config)
{
    fk_listener *listener = config;

    listener->pipeline = fk__copy_pipeline(copier, listener->pipeline);
}

int fk_listen(fk_loop *loop, const fk_listener *listener, fk_ref *out)
{
    static const fk_handler acceptor = { .name = "acceptor",
                                         .on_read = serve_here,
                                         .config_size = sizeof(fk_listener),
                                         .copy_config = copy_listener };
    fk_address address;
    int fd;

    if (!listener->address || !listener->pipeline)
        return -EINVAL;
    int found = fk_address_resolve(&address, 1, listener->address);
    int err = found < 0 ? found : fk__listener_bind(&address, listener, &fd);
    if (err)
        return err;

    fk_listener local = *listener; /* not static, so it is copied, and connections can hold that */
    return fk__listener_open(loop, fd, listener->filters,
                             (fk_stage){ .handler = &acceptor, .cfg = &local }, out);
}
