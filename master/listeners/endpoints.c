/* Listening sockets, from their addresses to the acceptor. */
#include "master/listeners/endpoints.h"

#include "lib/net/accept.h"
#include "master/listeners/activation.h"
#include "master/listeners/addresses.h"
#include "master/workers/policy.h"

#include <fyke/log.h>

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

static int complain(const fk__endpoint *endpoint, int err)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    const char *given = endpoint->listener.address;
    fk_log(FK_LOG_ERROR, "cannot listen on %s: %s",
           given ? given : fk_address_format(&endpoint->binding.address, text),
           err == -ENXIO ? "no such host" : strerror(-err));
    return err;
}

static int append(fk__endpoints *endpoints, const fk__endpoint *endpoint)
{
    fk__endpoint *items = reallocarray(endpoints->items, endpoints->count + 1, sizeof *items);
    if (!items)
        return complain(endpoint, -ENOMEM);
    items[endpoints->count++] = *endpoint;
    endpoints->items = items;
    return 0;
}

/* Binding would find this too, but would blame another program, and --check binds nothing. */
static int refuse_clash(const fk__endpoints *endpoints, const fk__endpoint *endpoint)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        const fk__endpoint *other = &endpoints->items[i];
        if (fk__addresses_clash(&other->binding.asked, &endpoint->binding.asked)) {
            fk_log(FK_LOG_ERROR, "cannot listen on both %s and %s", other->listener.address,
                   endpoint->listener.address);
            return -EADDRINUSE;
        }
    }
    return 0;
}

static int add(fk__endpoints *endpoints, fk_listener listener, bool is_main)
{
    fk__endpoint endpoint = { .listener = listener, .fd = -1 };
    if (!listener.pipeline) {
        fk_log(FK_LOG_ERROR, "the listener on %s has no pipeline", listener.address);
        return -EINVAL;
    }
    fk_address addresses[FK__MAX_ADDRESSES];
    int count = is_main ? fk__addresses_find(addresses, listener.address)
                        : fk_address_resolve(addresses, 1, listener.address);
    int err = count < 0 ? complain(&endpoint, count) : 0;
    for (int i = 0; i < count && !err; i++) {
        fk__binding_init(&endpoint.binding, &listener, &addresses[i], is_main);
        err = refuse_clash(endpoints, &endpoint);
        if (!err)
            err = append(endpoints, &endpoint);
    }
    return err;
}

int fk__endpoints_resolve(fk__endpoints *endpoints, const fk_server *server,
                          fk_option_list main_addresses)
{
    fk_listener first = { .pipeline = server->pipeline,
                          .filters = server->filters,
                          .socket = server->socket,
                          .backlog = server->backlog };
    int err = 0;
    for (size_t i = 0; i < main_addresses.count && !err; i++) {
        first.address = main_addresses.items[i];
        err = add(endpoints, first, true);
    }
    for (const fk_listener *next = server->listeners; next && next->address && !err; next++)
        err = add(endpoints, *next, false);
    endpoints->wanted = endpoints->count;
    return err;
}

void fk__endpoints_match(fk__endpoints *endpoints, fk__estate *estate, uint32_t *last_id)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        fk__endpoint *endpoint = &endpoints->items[i];
        const fk__record *record = fk__binding_register(&endpoint->binding, estate, last_id);
        if (record) {
            endpoint->inherited = true;
            endpoint->fd = record->fds.count > 0 ? record->fds.at[0] : -1;
            memcpy(&endpoint->former, record->data, sizeof endpoint->former);
        }
    }
}

/* Has the outgoing listeners that are in an address's way share its port. Returns one, or NULL. */
static const fk__record *make_way(const fk__estate *estate, const fk_address *address, bool shared)
{
    const fk__record *found = NULL;
    FK__EACH_RECORD (record, estate, FK__RECORD_LISTENER) {
        const fk__binding *binding = (const void *)record->data;
        if (record->claimed || !fk__addresses_overlap(&binding->address, address))
            continue;
        if (record->fds.count > 0)
            fk__listener_share_port(record->fds.at[0], shared);
        found = record;
    }
    return found;
}

/* A trial has no listener's socket, so it leaves such an address to the master. */
static int bind_endpoint(fk__endpoint *endpoint, const fk__estate *estate)
{
    const fk_address *address = &endpoint->binding.address;
    const fk__record *outgoing = make_way(estate, address, true);
    if (!outgoing)
        return fk__listener_bind(address, &endpoint->listener, &endpoint->fd);
    if (outgoing->fds.count == 0)
        return 0;
    int err = fk__listener_bind_beside(address, &endpoint->listener, &endpoint->fd);
    make_way(estate, address, false);
    return err;
}

int fk__endpoints_bind(fk__endpoints *endpoints, fk__estate *estate)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        fk__endpoint *endpoint = &endpoints->items[i];
        if (endpoint->inherited)
            continue;
        fk_address *address = &endpoint->binding.address;
        endpoint->fd = fk__activation_take(estate, address);
        int err = endpoint->fd < 0 ? bind_endpoint(endpoint, estate)
                                   : fk__listener_adopt(endpoint->fd, address, &endpoint->listener);
        if (endpoint->fd >= 0 && !err &&
            getsockname(endpoint->fd, &address->any, &address->len) < 0)
            err = -errno;
        if (err)
            return complain(endpoint, err);
    }
    return 0;
}

fk_listener *fk__endpoints_table(const fk__endpoints *endpoints, uint32_t last_id)
{
    fk_listener *table = calloc(last_id + 1, sizeof *table);
    for (size_t i = 0; table && i < endpoints->wanted; i++)
        table[endpoints->items[i].binding.id] = endpoints->items[i].listener;
    return table;
}

static void accept_connection(fk_ctx *ctx, fk_msg msg)
{
    const fk__endpoint *endpoint = fk_config(ctx);
    const fk_accepted *accepted = FK_AS(fk_accepted, msg);
    if (!accepted || *accepted->fd < 0)
        return;

    fk__handoff handoff = { .fd = *accepted->fd,
                            .listener = endpoint->binding.id,
                            .source = fk__source_of(&accepted->peer) };
    if (fk__dispatch_add(endpoint->dispatcher, handoff) == 0)
        *accepted->fd = -1;
    else
        fk_log(FK_LOG_WARN, "closing a new connection: %s", strerror(ENOMEM));
}

static int open_endpoint(fk__endpoint *endpoint, fk_loop *loop, fk__dispatcher *dispatcher)
{
    static const fk_handler acceptor = { .name = "acceptor", .on_read = accept_connection };
    if (endpoint->dispatcher || endpoint->fd < 0)
        return 0;
    endpoint->dispatcher = dispatcher;
    int err =
        fk__listener_open(loop, endpoint->fd, endpoint->listener.filters,
                          (fk_stage){ .handler = &acceptor, .cfg = endpoint }, &endpoint->acceptor);
    return err ? complain(endpoint, err) : 0;
}

static int add_removed(fk__endpoints *endpoints, const fk__record *record)
{
    fk__endpoint endpoint = { .listener.filters = endpoints->items[0].listener.filters,
                              .inherited = true,
                              .fd = record->fds.at[0] };
    memcpy(&endpoint.binding, record->data, sizeof endpoint.binding);
    endpoint.former = endpoint.binding;
    return append(endpoints, &endpoint);
}

/* A further listener that is removed has no filters any more, so it accepts nothing. */
int fk__endpoints_restore(fk__endpoints *endpoints, const fk__estate *estate, fk_loop *loop,
                          fk__dispatcher *dispatcher)
{
    int err = 0;
    FK__EACH_RECORD (record, estate, FK__RECORD_LISTENER)
        if (!record->claimed && !err)
            err = add_removed(endpoints, record);

    for (size_t i = 0; i < endpoints->count && !err; i++) {
        fk__endpoint *endpoint = &endpoints->items[i];
        bool is_known = endpoint->inherited && endpoint->former.id == endpoint->binding.id;
        if (is_known && (i < endpoints->wanted || endpoint->binding.id == 0))
            err = open_endpoint(endpoint, loop, dispatcher);
    }
    return err;
}

int fk__endpoints_settle(fk__endpoints *endpoints, fk_loop *loop, fk__dispatcher *dispatcher)
{
    int err = 0;
    for (size_t i = 0; i < endpoints->wanted && !err; i++)
        err = open_endpoint(&endpoints->items[i], loop, dispatcher);
    endpoints->settled = !err;
    return err;
}

void fk__endpoints_announce(const fk__endpoints *endpoints)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    for (size_t i = 0; i < endpoints->wanted; i++)
        if (!endpoints->items[i].inherited)
            fk_log(FK_LOG_INFO, "listening on %s",
                   fk_address_format(&endpoints->items[i].binding.address, text));
}

void fk__endpoints_pause(const fk__endpoints *endpoints, bool paused)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        fk_ctx *acceptor = fk_ref_get(endpoints->items[i].acceptor);
        if (acceptor)
            (paused && !endpoints->items[i].never_pauses ? fk_pause : fk_resume)(acceptor);
    }
}

static bool has_backlog(const fk__endpoint *endpoint)
{
    return poll(&(struct pollfd){ .fd = endpoint->fd, .events = POLLIN }, 1, 0) > 0;
}

static void close_unopened(fk__endpoint *endpoint)
{
    if (endpoint->fd < 0 || endpoint->dispatcher)
        return;
    fk__listener_close(endpoint->fd);
    endpoint->fd = -1;
}

static bool is_listening(const fk__endpoint *endpoint)
{
    fk_ctx *acceptor = fk_ref_get(endpoint->acceptor);
    return endpoint->dispatcher ? acceptor && fk_is_open(acceptor) : endpoint->fd >= 0;
}

static bool close_from(fk__endpoints *endpoints, size_t first, bool at_once)
{
    bool all_closed = true;
    for (size_t i = first; i < endpoints->count; i++) {
        fk__endpoint *endpoint = &endpoints->items[i];
        close_unopened(endpoint);
        if (!is_listening(endpoint))
            continue;
        if (at_once || !has_backlog(endpoint))
            fk_abort(fk_ref_get(endpoint->acceptor));
        else
            all_closed = false;
    }
    return all_closed;
}

void fk__endpoints_close_removed(fk__endpoints *endpoints)
{
    if (endpoints->settled)
        close_from(endpoints, endpoints->wanted, false);
}

bool fk__endpoints_close(fk__endpoints *endpoints, bool at_once)
{
    return close_from(endpoints, 0, at_once);
}

int fk__endpoints_save(const fk__endpoints *endpoints, fk__estate *estate)
{
    for (size_t i = 0; i < endpoints->count; i++) {
        const fk__endpoint *endpoint = &endpoints->items[i];
        const fk__binding *binding =
            endpoint->inherited && !endpoints->settled ? &endpoint->former : &endpoint->binding;
        if (is_listening(endpoint) &&
            !fk__estate_add(estate, FK__RECORD_LISTENER, "", FK__ONE_FD(endpoint->fd), binding,
                            sizeof *binding))
            return -ENOMEM;
    }
    return 0;
}

void fk__endpoints_free(fk__endpoints *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++)
        close_unopened(&endpoints->items[i]);
    free(endpoints->items);
}
