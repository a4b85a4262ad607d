/*
 * Datagrams have no accept, so the master does not dispatch them. It binds one SO_REUSEPORT socket
 * for each address and slot, and the kernel spreads the peers among those. A worker inherits its
 * slot's sockets. The master keeps them too, as records of the reload state, and never reads them.
 * So a socket's queue outlasts its worker, and a successor goes on from the next datagram.
 *
 * An address's first socket is bound without SO_REUSEPORT. That fails if another process has the
 * port, so a second server that is started by mistake gets an error, and not half of the datagrams.
 * Each other slot's is bound only when its first worker is ready, and is sent to that worker. So
 * one that starts slowly, or never, holds up no peer.
 *
 * Closing a socket discards its queue, so one that is not wanted any more goes in three steps.
 *
 * 1. The master connects it to its own address. The kernel then gives new datagrams to the other
 *    sockets, and leaves the queue as it is.
 * 2. Its worker reads the queue, and is not retired meanwhile. If that worker is dead, the socket
 *    passes to slot 0, whose worker is replaced in order to inherit it.
 * 3. When the queue is empty, the master shuts the socket down, which tells the worker to close its
 *    copy, and closes its own.
 */
#include "master/workers/udp_sockets.h"

#include "lib/base/address.h"
#include "lib/ipc/control.h"
#include "lib/net/udp.h"

#include <fyke/log.h>

#include <errno.h>
#include <linux/sock_diag.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* Another CPU may have chosen the socket just before step 1, and have yet to queue its datagram. */
#define IN_FLIGHT_TIME FK_MS(50)
#define POLL_INTERVAL FK_MS(10)
#define DROPS_INTERVAL FK_SECONDS(1)

/* A record's data. Its name is the listener's role. In a trial it has no descriptor. */
struct udp_socket {
    fk_address asked, address;
    int slot;
    uint32_t drops;        /* the kernel's count, when it was last added to the metric */
    fk_time closing_since; /* 0 before step 1 */
};

static fk__record *first_socket(const fk__udp_sockets *udp)
{
    return fk__record_first(udp->reload_state, FK__RECORD_UDP_SOCKET);
}

/* The body may remove the record. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `record`
#define EACH_SOCKET(record, udp)                                                                   \
    for (fk__record *record = first_socket(udp), *next_;                                           \
         record && (next_ = fk__record_next(record), true); record = next_)
// NOLINTEND(bugprone-macro-parentheses)

static struct udp_socket *socket_of(fk__record *record)
{
    return (void *)record->data;
}

static int fd_of(const fk__record *record)
{
    return record->fds.count > 0 ? record->fds.at[0] : -1;
}

static const fk__udp_listener *find_listener(const fk__udp_sockets *udp, const fk_address *address,
                                             bool (*matches)(const fk_address *,
                                                             const fk_address *))
{
    for (size_t i = 0; i < udp->count; i++)
        if (matches(&udp->listeners[i].address, address))
            return &udp->listeners[i];
    return NULL;
}

/* After a reload from 127.0.0.1:53 to 0.0.0.0:53, the new listener reads the old sockets too. */
static const fk__udp_listener *reader_of(const fk__udp_sockets *udp, fk__record *record)
{
    return find_listener(udp, &socket_of(record)->address, fk__addresses_conflict);
}

/* The port is shared only if this server has it already. A trial cannot share it, so binds none. */
static int bind_socket(fk__udp_sockets *udp, fk__udp_listener *listener, int slot)
{
    bool shared = false;
    EACH_SOCKET (record, udp) {
        if (!fk__addresses_conflict(&socket_of(record)->address, &listener->address))
            continue;
        if (fd_of(record) < 0)
            return 0;
        fk__listener_share_port(fd_of(record), true);
        shared = true;
    }

    int fd = fk__udp_bind(&listener->address, &listener->listener.socket, shared);
    if (fd < 0)
        return fd;
    getsockname(fd, &listener->address.any, &listener->address.len);

    struct udp_socket socket = { listener->asked, listener->address, .slot = slot };
    int err = fk__record_add(udp->reload_state, FK__RECORD_UDP_SOCKET, listener->role,
                             FK__ONE_FD(fd), &socket, sizeof socket);
    if (err)
        close(fd);
    return err;
}

/*
 * After a reload from 0.0.0.0:53 to 127.0.0.1:53, a new socket takes the old ones' datagrams at
 * once. So even the first waits for its worker, and until then only its host is tried.
 */
static int bind_first_socket(fk__udp_sockets *udp, fk__udp_listener *listener)
{
    EACH_SOCKET (record, udp) {
        const fk_address *old = &socket_of(record)->address;
        if (!fk__address_is_wildcard(old) || fk__address_is_wildcard(&listener->address) ||
            !fk__addresses_conflict(old, &listener->address))
            continue;

        fk_address host = listener->address;
        host.ipv4.sin_port = 0; /* IPv6 has its port in the same place */
        int fd = fk__udp_bind(&host, &listener->listener.socket, false);
        return fd < 0 ? fd : close(fd);
    }
    return bind_socket(udp, listener, 0);
}

/* Several listeners may ask for port 0, so for that port the role must match too. */
static bool can_inherit(const fk__udp_sockets *udp, const fk__udp_listener *listener,
                        fk__record *record)
{
    const struct udp_socket *socket = socket_of(record);
    bool was_asked = fk__addresses_equal(&listener->asked, &socket->asked) &&
                     strcmp(listener->role, record->name) == 0;
    return (was_asked || fk__addresses_equal(&listener->asked, &socket->address)) &&
           !socket->closing_since && !find_listener(udp, &socket->address, fk__addresses_equal);
}

int fk__udp_sockets_add(fk__udp_sockets *udp, fk__udp_listener *listener)
{
    fk__udp_listener *listeners = reallocarray(udp->listeners, udp->count + 1, sizeof *listeners);
    if (!listeners)
        return -ENOMEM;
    udp->listeners = listeners;

    fk__record *old = first_socket(udp);
    while (old && !can_inherit(udp, listener, old))
        old = fk__record_next(old);
    listener->address = old ? socket_of(old)->address : listener->asked;

    int result = old ? 1 : bind_first_socket(udp, listener);
    if (result >= 0)
        listeners[udp->count++] = *listener;
    return result;
}

/* The slot's socket for a listener, unless that is closing; or -1. */
static int find_socket(const fk__udp_sockets *udp, const fk__udp_listener *listener, int slot)
{
    EACH_SOCKET (record, udp) {
        const struct udp_socket *socket = socket_of(record);
        if (socket->slot == slot && !socket->closing_since &&
            fk__addresses_equal(&socket->address, &listener->address))
            return fd_of(record);
    }
    return -1;
}

static int append(fk__worker_config *config, int fd, const fk__udp_listener *reader)
{
    fk__worker_udp *all = reallocarray(config->udp, config->udp_count + 1, sizeof *all);
    if (!all)
        return -ENOMEM;
    all[config->udp_count++] = (fk__worker_udp){ .fd = fd, .listener = &reader->listener };
    config->udp = all;
    return 0;
}

/* The list starts with each listener's own socket, so FK__CONTROL_UDP can name its place. */
int fk__udp_sockets_list(const fk__udp_sockets *udp, int slot, fk__worker_config *config)
{
    int err = 0;
    for (size_t i = 0; i < udp->count && !err; i++)
        err = append(config, find_socket(udp, &udp->listeners[i], slot), &udp->listeners[i]);
    EACH_SOCKET (record, udp) {
        const fk__udp_listener *reader = reader_of(udp, record);
        if (!err && reader && socket_of(record)->slot == slot &&
            fd_of(record) != find_socket(udp, reader, slot))
            err = append(config, fd_of(record), reader);
    }
    return err;
}

/* A worker that cannot be sent its socket is replaced by one that inherits it. */
void fk__udp_sockets_bind_slot(fk__udp_sockets *udp, fk__worker_process *worker)
{
    for (size_t i = 0; i < udp->count && !udp->is_stopping; i++) {
        fk__udp_listener *listener = &udp->listeners[i];
        fk__control message = { .type = FK__CONTROL_UDP, .count = i };
        if (find_socket(udp, listener, worker->slot) >= 0)
            continue;

        int err = bind_socket(udp, listener, worker->slot);
        if (err)
            fk_log(FK_LOG_ERROR, "worker %d gets no datagrams from %s: %s", worker->slot,
                   listener->listener.address, strerror(-err));
        else if (fk__control_send_with_file(worker->control.fd, message,
                                            find_socket(udp, listener, worker->slot)) < 0)
            worker->outdated = true;
    }
}

bool fk__udp_sockets_has_slot(const fk__udp_sockets *udp, int slot)
{
    EACH_SOCKET (record, udp)
        if (socket_of(record)->slot == slot)
            return true;
    return false;
}

/* The kernel counts the datagrams that found a socket's buffer full. */
static void count_drops(fk__record *record)
{
    uint32_t memory[SK_MEMINFO_VARS];
    if (getsockopt(fd_of(record), SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof memory }) <
        0)
        return;
    fk_counter_add(&fk__udp_metrics[FK__DATAGRAMS_OVERFLOWED],
                   memory[SK_MEMINFO_DROPS] - socket_of(record)->drops);
    socket_of(record)->drops = memory[SK_MEMINFO_DROPS];
}

static void begin_close(fk__record *record)
{
    struct udp_socket *socket = socket_of(record);
    if (socket->closing_since)
        return;
    socket->closing_since = fk_clock_now();
    if (connect(fd_of(record), &socket->address.any, socket->address.len) < 0)
        fk_log(FK_LOG_WARN, "a UDP socket that is closing may lose datagrams: %s", strerror(errno));
}

static void finish_close(fk__udp_sockets *udp, fk__record *record)
{
    count_drops(record);
    shutdown(fd_of(record), SHUT_RD);
    fk__record_remove(udp->reload_state, record);
}

/* The claims keep a reload's commit, which follows, from closing the sockets with their queues. */
void fk__udp_sockets_resize(fk__udp_sockets *udp, int slot_count)
{
    EACH_SOCKET (record, udp) {
        const struct udp_socket *socket = socket_of(record);
        record->claimed = true;
        if (!reader_of(udp, record))
            finish_close(udp, record);
        else if (socket->slot >= slot_count ||
                 !find_listener(udp, &socket->address, fk__addresses_equal))
            begin_close(record);
    }
}

static void ensure_reader(struct udp_socket *socket, fk__worker_list *workers)
{
    fk__worker_process *worker;
    TAILQ_FOREACH (worker, workers, link)
        if (worker->slot == socket->slot && worker->state < FK__PROCESS_EXITING)
            return;

    socket->slot = 0;
    TAILQ_FOREACH (worker, workers, link)
        worker->outdated |= worker->slot == 0;
}

static bool is_empty(const fk__record *record)
{
    return poll(&(struct pollfd){ .fd = fd_of(record), .events = POLLIN }, 1, 0) == 0;
}

fk_time fk__udp_sockets_run(fk__udp_sockets *udp, fk__worker_list *workers, int slot_count,
                            fk_time timeout)
{
    if (udp->count == 0)
        return FK_NEVER;

    fk_time now = fk_clock_now();
    if (now >= udp->count_drops_at) {
        udp->count_drops_at = now + DROPS_INTERVAL;
        EACH_SOCKET (record, udp)
            count_drops(record);
    }

    fk_time due = udp->count_drops_at;
    EACH_SOCKET (record, udp) {
        struct udp_socket *socket = socket_of(record);
        fk_time waited = now - socket->closing_since;
        if (!socket->closing_since)
            continue;
        due = now + POLL_INTERVAL;
        if (waited < IN_FLIGHT_TIME)
            continue;
        if (is_empty(record)) {
            finish_close(udp, record);
        } else if (waited >= timeout) {
            fk_log(FK_LOG_WARN,
                   "dropping the datagrams that worker %d has not read within "
                   "--drain-timeout",
                   socket->slot);
            finish_close(udp, record);
        } else if (socket->slot >= slot_count) {
            ensure_reader(socket, workers);
        }
    }
    return due;
}

bool fk__udp_sockets_close(fk__udp_sockets *udp, bool at_once)
{
    udp->is_stopping = true;
    while (at_once && first_socket(udp))
        finish_close(udp, first_socket(udp));
    fk__udp_sockets_resize(udp, 0);
    return !first_socket(udp);
}
