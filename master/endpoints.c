/* Listening sockets, from their addresses to the acceptor. */
#include "master/endpoints.h"

#include "lib/net/accept.h"
#include "master/policy.h"

#include <fyke/log.h>

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int complain(const fk_listener *listener, int err)
{
    fk_log(FK_LOG_ERROR, "cannot listen on %s: %s", listener->address,
           err == -ENXIO ? "no such host" : strerror(-err));
    return err;
}

static int add(fk__endpoints *endpoints, fk_listener listener, uint32_t index)
{
    fk__endpoint endpoint = { .listener = listener, .listener_index = index, .fd = -1 };
    if (!listener.pipeline) {
        fk_log(FK_LOG_ERROR, "the listener on %s has no pipeline", listener.address);
        return -EINVAL;
    }
    int found = fk_address_resolve(&endpoint.address, 1, listener.address);
    if (found < 0)
        return complain(&listener, found);

    fk__endpoint *items = reallocarray(endpoints->items, endpoints->count + 1, sizeof *items);
    if (!items)
        return complain(&listener, -ENOMEM);
    items[endpoints->count++] = endpoint;
    endpoints->items = items;
    return 0;
}

int fk__endpoints_resolve(fk__endpoints *endpoints, const fk_listener *listeners, size_t count,
                          fk_option_list main_addresses)
{
    fk_listener first = listeners[0];
    int err = 0;
    for (size_t i = 0; i < main_addresses.count && !err; i++) {
        first.address = main_addresses.items[i];
        err = add(endpoints, first, 0);
    }
    for (uint32_t i = 1; i < count && !err; i++)
        err = add(endpoints, listeners[i], i);
    return err;
}

int fk__endpoints_bind(fk__endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        fk__endpoint *endpoint = &endpoints->items[i];
        fk_address *address = &endpoint->address;
        int err = fk__listener_bind(address, &endpoint->listener, &endpoint->fd);
        if (!err && getsockname(endpoint->fd, &address->any, &address->len) < 0)
            err = -errno;
        if (err)
            return complain(&endpoint->listener, err);
    }
    return 0;
}

static void accept_connection(fk_ctx *ctx, fk_msg msg)
{
    const fk__endpoint *endpoint = fk_config(ctx);
    const fk_accepted *accepted = FK_AS(fk_accepted, msg);
    if (!accepted || *accepted->fd < 0)
        return;

    fk__handoff handoff = { .fd = *accepted->fd,
                            .listener = endpoint->listener_index,
                            .source = fk__source_of(&accepted->peer) };
    if (fk__dispatch_add(endpoint->dispatcher, handoff) == 0)
        *accepted->fd = -1;
    else
        fk_log(FK_LOG_WARN, "closing a new connection: %s", strerror(ENOMEM));
}

int fk__endpoints_open(fk__endpoints *endpoints, fk_loop *loop, fk__dispatcher *dispatcher)
{
    static const fk_handler acceptor = { .name = "acceptor", .on_read = accept_connection };
    for (size_t i = 0; i < endpoints->count; i++) {
        fk__endpoint *endpoint = &endpoints->items[i];
        endpoint->dispatcher = dispatcher;
        int err = fk__listener_open(loop, endpoint->fd, endpoint->listener.filters,
                                    (fk_stage){ .handler = &acceptor, .cfg = endpoint },
                                    &endpoint->acceptor);
        if (err)
            return complain(&endpoint->listener, err);
    }
    return 0;
}

void fk__endpoints_pause(const fk__endpoints *endpoints, bool paused)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        fk_ctx *acceptor = fk_ref_get(endpoints->items[i].acceptor);
        if (acceptor)
            (paused ? fk_pause : fk_resume)(acceptor);
    }
}

static bool has_backlog(const fk__endpoint *endpoint)
{
    return poll(&(struct pollfd){ .fd = endpoint->fd, .events = POLLIN }, 1, 0) > 0;
}

bool fk__endpoints_close(const fk__endpoints *endpoints, bool at_once)
{
    bool all_closed = true;
    for (size_t i = 0; i < endpoints->count; i++) {
        fk_ctx *acceptor = fk_ref_get(endpoints->items[i].acceptor);
        if (!acceptor || !fk_is_open(acceptor))
            continue;
        if (at_once || !has_backlog(&endpoints->items[i]))
            fk_abort(acceptor);
        else
            all_closed = false;
    }
    return all_closed;
}

void fk__endpoints_free(fk__endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        const fk__endpoint *endpoint = &endpoints->items[i];
        if (endpoint->fd < 0 || endpoint->dispatcher) /* not bound, or a channel has closed it */
            continue;
        if (endpoint->address.any.sa_family == AF_UNIX)
            unlink(endpoint->address.local.sun_path);
        close(endpoint->fd);
    }
    free(endpoints->items);
}
