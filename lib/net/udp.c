/*
 * The transport over a UDP socket.
 *
 * One recvmmsg() fills the inbox, whose datagrams are lent to the pipeline one by one. A pause
 * leaves the rest there. Writes are copied into one queue, which sendmmsg() sends when the inbox is
 * empty or the turn ends.
 *
 * All peers share the channel, so nothing that one of them sends may end it. A handler still can,
 * by fk_fail() for example. So the socket and its inbox are apart from the channel, and a worker
 * gives them a new one.
 */
#include "lib/net/udp.h"

#include "lib/base/address.h"
#include "lib/net/socket.h"
#include "lib/pipeline/channel.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define DEFAULT_WRITE_TIMEOUT FK_SECONDS(60)
#define REOPEN_DELAY FK_SECONDS(1)

enum {
    MAX_DATAGRAM = 65527, /* over IPv6; IPv4 carries 20 bytes less */
    BATCH = 32,
    CLIENT_BATCH = 4,
    MAX_BATCHES = 4, /* in one turn, so that other channels get theirs */
    DEFAULT_MAX_QUEUED = 4 << 20,
    DEFAULT_RECEIVE_BUFFER = 4 << 20, /* for a listener; net.core.rmem_max caps it */
    FIRST_QUEUE_SIZE = 8000,
    CACHE_LINE = 64,
};

typedef enum { CLIENT, LISTENER, WORKER } udp_role;

/* OPEN -> ENDING -> ENDED. Only a worker's socket leaves the first. */
typedef enum {
    INPUT_OPEN,
    INPUT_ENDING, /* the inbox is not filled again */
    INPUT_ENDED,  /* on_drain has been fired */
} input_state;

/* The control message that says which local address a datagram came to, or is to leave from. */
typedef struct {
    alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
} packet_info;

struct inbox_slot {
    fk_datagram datagram;
    struct iovec room;
    packet_info info;
};

/* Invariant: next <= count <= capacity. The datagrams from `next` up to `count` are undelivered. */
struct inbox {
    unsigned next, count, capacity;
    struct mmsghdr *headers; /* the start of one allocation, with the slots and their rooms */
    struct inbox_slot *slots;
};

/* In the queue it is followed by `size` bytes and padding: a datagram's, or a barrier's. */
struct entry {
    size_t size;
    bool is_barrier;
    int error; /* of a write that was dropped between this barrier and the one before */
    socklen_t peer_len, info_len;
    struct sockaddr_in6 peer;
    packet_info info;
};

struct fk__udp {
    fk_loop *loop;
    fk_ctx *head;   /* NULL between two channels */
    fk_watch watch; /* its descriptor is -1 until a client is connected */
    fk__listener_config config;
    udp_role role;
    bool is_wildcard; /* each datagram has its own local address */

    struct inbox inbox;
    input_state input;
    bool has_delivered; /* to this channel */
    fk_timer reopen;

    fk_buf queue;
    bool blocked;      /* the queue waits for the socket to take more */
    int error;         /* for on_wake to fire */
    int refused_error; /* of a write that was not queued, for the next barrier that is written */
    int unsent_error;  /* of one that was dropped from the queue, for the next barrier in it */
};

fk_metric fk__udp_metrics[FK__UDP_METRICS] = {
    [FK__DATAGRAMS_RECEIVED] = { .name = "fyke_datagrams_received_total",
                                 .help = "Datagrams read from clients." },
    [FK__DATAGRAMS_SENT] = { .name = "fyke_datagrams_sent_total",
                             .help = "Datagrams sent to clients." },
    [FK__DATAGRAMS_OVERFLOWED] = { .name = "fyke_datagrams_dropped_total",
                                   .help = "Datagrams that were dropped, by the reason.",
                                   .label = "reason",
                                   .value = "overflow" },
    [FK__DATAGRAMS_TOO_LONG] = { .name = "fyke_datagrams_dropped_total",
                                 .label = "reason",
                                 .value = "too_long" },
    [FK__DATAGRAMS_UNSENT] = { .name = "fyke_datagrams_dropped_total",
                               .label = "reason",
                               .value = "unsent" },
};

static int keep_datagram(void *copy)
{
    fk_datagram *datagram = copy;

    return fk_keep(&datagram->bytes, datagram->bytes);
}

static void drop_datagram(void *kept)
{
    fk_drop(&((fk_datagram *)kept)->bytes);
}

const fk_type fk_datagram_type = { "datagram", sizeof(fk_datagram), keep_datagram, drop_datagram };

void fk_datagram_reply(fk_ctx *ctx, const fk_datagram *request, fk_bytes bytes)
{
    fk_datagram reply = *request;

    reply.bytes = bytes;
    fk_write(ctx, FK_MSG(fk_datagram, &reply));
}

static fk__udp *udp_of(const fk_ctx *head)
{
    return *(fk__udp **)fk__state(head);
}

static void count(const fk__udp *udp, int metric, uint64_t amount)
{
    if (udp->config.received)
        fk_counter_add(&fk__udp_metrics[metric], amount);
}

static void watch(fk__udp *udp, bool for_input)
{
    unsigned events = udp->blocked ? FK_WRITABLE : 0U;

    if (for_input && udp->input == INPUT_OPEN && fk_is_open(udp->head))
        events |= FK_READABLE | FK_HANGUP;

    int err = udp->watch.fd < 0 ? 0 : fk_watch_set(udp->loop, &udp->watch, events);
    if (err)
        fk_fail(udp->head, err);
}

/* Output. */

static size_t entry_size(size_t size)
{
    return sizeof(struct entry) + roundup(size, alignof(struct entry));
}

static struct entry *entry_at(const fk__udp *udp, size_t offset)
{
    return offset < fk_buf_len(&udp->queue) ? (void *)(udp->queue.start + offset) : NULL;
}

/* Handlers hear of it from on_wake, since they may be in the middle of a write. */
static void report_later(fk__udp *udp, int err)
{
    udp->error = udp->error ? udp->error : err;
    fk_channel_wake(udp->head);
}

static socklen_t put_info(packet_info *info, int level, int type, const void *data, size_t size)
{
    struct cmsghdr header = { .cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type };

    memcpy(info->bytes, &header, sizeof header);
    memcpy(info->bytes + CMSG_LEN(0), data, size);
    return (socklen_t)header.cmsg_len;
}

/* A multicast address cannot be a source, so the kernel chooses one. */
static socklen_t put_source(packet_info *info, const fk_address *local)
{
    if (local->any.sa_family == AF_INET) {
        struct in_pktinfo source = { .ipi_spec_dst = local->ipv4.sin_addr };
        return put_info(info, IPPROTO_IP, IP_PKTINFO, &source, sizeof source);
    }
    if (local->any.sa_family != AF_INET6 || IN6_IS_ADDR_MULTICAST(&local->ipv6.sin6_addr))
        return 0;

    struct in6_pktinfo source = { local->ipv6.sin6_addr, local->ipv6.sin6_scope_id };
    return put_info(info, IPPROTO_IPV6, IPV6_PKTINFO, &source, sizeof source);
}

/* Returns the entry, with room for its bytes after it, or NULL. */
static struct entry *add_entry(fk__udp *udp, size_t size)
{
    size_t needed = entry_size(size);
    struct entry *entry = (void *)fk_buf_reserve(
        &udp->queue, udp->queue.block ? needed : MAX(needed, (size_t)FIRST_QUEUE_SIZE));
    if (!entry) {
        fk_buf_truncate(&udp->queue, fk_buf_len(&udp->queue));
        return NULL;
    }
    fk_buf_commit(&udp->queue, needed);
    *entry = (struct entry){ .size = size };
    return entry;
}

static int queue_datagram(fk__udp *udp, fk_msg msg)
{
    const fk_datagram *datagram = FK_AS(fk_datagram, msg);
    const fk_bytes *bytes = datagram ? &datagram->bytes : FK_AS(fk_bytes, msg);
    const fk_chain *chain = FK_AS(fk_chain, msg);
    socklen_t peer_len = datagram ? datagram->peer.len : 0;
    size_t max_queued = udp->config.options.max_queued;

    if ((!bytes && !chain) || peer_len > sizeof(struct sockaddr_in6))
        return -EINVAL;
    if (peer_len == 0 && udp->role != CLIENT)
        return -EDESTADDRREQ;
    size_t size = bytes ? bytes->len : chain->len;
    if (size > MAX_DATAGRAM)
        return -EMSGSIZE;
    if (fk_buf_len(&udp->queue) > (max_queued ? max_queued : DEFAULT_MAX_QUEUED))
        return -ENOBUFS;

    struct entry *entry = add_entry(udp, size);
    if (!entry)
        return -ENOMEM;
    if (peer_len > 0) {
        entry->peer_len = peer_len;
        entry->peer = datagram->peer.ipv6; /* the longer of the two kinds */
        entry->info_len = udp->is_wildcard ? put_source(&entry->info, &datagram->local) : 0;
    }
    if (chain)
        fk_chain_peek(chain, 0, entry + 1, size);
    else if (size > 0)
        memcpy(entry + 1, bytes->ptr, size);
    return 0;
}

static void queue_barrier(fk__udp *udp, fk_msg barrier)
{
    struct entry *entry = add_entry(udp, barrier.type->size);
    if (!entry) {
        fk_channel_complete_write(udp->head, barrier, -ENOMEM);
        return;
    }
    entry->is_barrier = true;
    entry->error = udp->refused_error;
    udp->refused_error = 0;
    memcpy(entry + 1, barrier.body, entry->size);
}

/* Takes the first entry without sending it: a barrier is completed, and a datagram fails. */
static void skip_first(fk__udp *udp, int err)
{
    const struct entry *entry = entry_at(udp, 0);

    if (entry->is_barrier) {
        fk_channel_complete_write(udp->head, (fk_msg){ &fk_write_barrier_type, entry + 1 },
                                  udp->unsent_error ? udp->unsent_error : entry->error);
        udp->unsent_error = 0;
    } else {
        udp->unsent_error = err;
        count(udp, FK__DATAGRAMS_UNSENT, 1);
        report_later(udp, err);
    }
    fk_buf_consume(&udp->queue, entry_size(entry->size));
}

/* Sends datagrams from the front, up to a barrier. Returns 0, or the error of the first. */
static int send_batch(fk__udp *udp)
{
    struct mmsghdr headers[BATCH];
    struct iovec parts[BATCH];
    struct entry *entry;
    size_t offset = 0, bytes = 0;
    unsigned size = 0;

    for (; size < BATCH && (entry = entry_at(udp, offset)) && !entry->is_barrier; size++) {
        parts[size] = (struct iovec){ entry + 1, entry->size };
        headers[size].msg_hdr = (struct msghdr){ .msg_name = entry->peer_len ? &entry->peer : NULL,
                                                 .msg_namelen = entry->peer_len,
                                                 .msg_iov = &parts[size],
                                                 .msg_iovlen = 1,
                                                 .msg_control = &entry->info,
                                                 .msg_controllen = entry->info_len };
        offset += entry_size(entry->size);
    }
    int sent = sendmmsg(udp->watch.fd, headers, size, 0);
    if (sent < 0)
        return -errno;

    offset = 0;
    for (int i = 0; i < sent; i++) {
        bytes += headers[i].msg_len;
        offset += entry_size(headers[i].msg_len);
    }
    fk_buf_consume(&udp->queue, offset);
    count(udp, FK__DATAGRAMS_SENT, (uint64_t)sent);
    if (udp->config.sent)
        fk_counter_add(udp->config.sent, bytes);
    return 0;
}

static void send_queue(fk__udp *udp)
{
    for (const struct entry *first; (first = entry_at(udp, 0));) {
        bool is_barrier = first->is_barrier;
        int err = is_barrier ? 0 : send_batch(udp);

        /* A connected socket fails a send to report an ICMP error about an earlier datagram. */
        if (err && err != -EAGAIN && udp->role == CLIENT) {
            report_later(udp, err);
            err = send_batch(udp);
        }
        if (err == -EAGAIN)
            return;
        if (err || is_barrier)
            skip_first(udp, err);
    }
    fk_buf_clear(&udp->queue);
}

static void drop_queue(fk__udp *udp, int err)
{
    while (entry_at(udp, 0))
        skip_first(udp, err);
    fk_buf_clear(&udp->queue);
}

static bool can_be_writable_again(const fk__udp *udp)
{
    const fk_socket_options *options = &udp->config.options;
    size_t mark = options->low_water ? options->low_water : fk__socket_high_water(options) / 2;

    return udp->head->full && fk_buf_len(&udp->queue) <= mark;
}

static void send_output(fk__udp *udp)
{
    if (udp->watch.fd < 0 || fk_channel_has_ended(udp->head))
        return;

    fk_time timeout = udp->config.options.write_timeout;
    size_t queued = fk_buf_len(&udp->queue);
    send_queue(udp);
    bool has_moved = fk_buf_len(&udp->queue) < queued || queued == 0;
    if (udp->blocked ? has_moved : fk_buf_len(&udp->queue) > 0) {
        udp->blocked = entry_at(udp, 0);
        timeout = timeout ? timeout : DEFAULT_WRITE_TIMEOUT;
        fk_set_deadline(udp->head, udp->blocked ? timeout : FK_NEVER);
        watch(udp, true);
    }
    if (!udp->blocked && !fk_is_open(udp->head))
        fk_abort(udp->head);
    else if (can_be_writable_again(udp))
        fk_channel_wake(udp->head);
}

static void on_flush(fk_ctx *head)
{
    if (!udp_of(head)->blocked)
        send_output(udp_of(head));
}

/* A listener stops reading while it cannot reply, so that requests wait in the kernel. */
static void check_high_water(fk__udp *udp)
{
    size_t mark = fk__socket_high_water(&udp->config.options);

    if (fk_buf_len(&udp->queue) > mark)
        on_flush(udp->head);
    if (fk_buf_len(&udp->queue) <= mark || udp->head->full)
        return;
    if (udp->role != CLIENT && !udp->config.options.full_duplex)
        fk_pause(udp->head);
    fk_set_full(udp->head, true);
}

static void on_write(fk_ctx *head, fk_msg msg)
{
    fk__udp *udp = udp_of(head);
    if (!fk_is_open(head) || msg.type == &fk_output_end_type)
        return;

    int err = 0;
    if (msg.type == &fk_write_barrier_type)
        queue_barrier(udp, msg);
    else
        err = queue_datagram(udp, msg);
    if (err) {
        udp->refused_error = err;
        count(udp, FK__DATAGRAMS_UNSENT, 1);
        report_later(udp, err);
    }
    fk_channel_flush_later(head);
    check_high_water(udp);
}

static size_t held_output(fk_ctx *head)
{
    return fk_buf_len(&udp_of(head)->queue);
}

static void on_write_timeout(fk_ctx *head)
{
    drop_queue(udp_of(head), -ETIMEDOUT);
    send_output(udp_of(head));
}

/* Input. */

/* Only the pages that datagrams fill take memory. The rooms start in different cache sets. */
static int inbox_init(struct inbox *inbox, unsigned capacity, size_t max_datagram)
{
    size_t size = max_datagram ? MIN(max_datagram, (size_t)MAX_DATAGRAM) : MAX_DATAGRAM;
    size_t stride = roundup(size, (size_t)CACHE_LINE) + CACHE_LINE;
    struct mmsghdr *headers = malloc(capacity * (sizeof *headers + sizeof *inbox->slots + stride));
    if (!headers)
        return -ENOMEM;

    *inbox = (struct inbox){ 0, 0, capacity, headers, (void *)(headers + capacity) };
    char *room = (char *)(inbox->slots + capacity);
    for (unsigned i = 0; i < capacity; i++, room += stride) {
        struct inbox_slot *slot = &inbox->slots[i];
        *slot = (struct inbox_slot){ .datagram.bytes.ptr = room, .room = { room, size } };
        headers[i].msg_hdr = (struct msghdr){ .msg_name = &slot->datagram.peer.any,
                                              .msg_iov = &slot->room,
                                              .msg_iovlen = 1,
                                              .msg_control = &slot->info };
    }
    return 0;
}

/* The kernel overwrites these two lengths. */
static void reset_header(const fk__udp *udp, struct msghdr *header)
{
    header->msg_namelen = sizeof(struct sockaddr_in6);
    header->msg_controllen = udp->is_wildcard ? sizeof(packet_info) : 0;
}

static void read_destination(const struct msghdr *header, fk_address *local)
{
    const struct cmsghdr *info = CMSG_FIRSTHDR(header);

    if (info && info->cmsg_level == IPPROTO_IP) {
        const struct in_pktinfo *ipv4 = (const void *)CMSG_DATA(info);
        local->ipv4.sin_addr = ipv4->ipi_spec_dst; /* the interface's own, for a broadcast */
    } else if (info) {
        const struct in6_pktinfo *ipv6 = (const void *)CMSG_DATA(info);
        local->ipv6.sin6_addr = ipv6->ipi6_addr;
        local->ipv6.sin6_scope_id =
            IN6_IS_ADDR_LINKLOCAL(&ipv6->ipi6_addr) ? ipv6->ipi6_ifindex : 0;
    }
}

static void deliver_one(fk__udp *udp)
{
    struct mmsghdr *header = &udp->inbox.headers[udp->inbox.next];
    fk_datagram *datagram = &udp->inbox.slots[udp->inbox.next++].datagram;

    datagram->bytes.len = header->msg_len;
    datagram->peer.len = header->msg_hdr.msg_namelen;
    read_destination(&header->msg_hdr, &datagram->local);
    reset_header(udp, &header->msg_hdr);
    count(udp, FK__DATAGRAMS_RECEIVED, 1);
    if (udp->config.received)
        fk_counter_add(udp->config.received, header->msg_len);
    if (header->msg_hdr.msg_flags & MSG_TRUNC) {
        count(udp, FK__DATAGRAMS_TOO_LONG, 1);
        fk_fire_error(udp->head, -EMSGSIZE);
    } else {
        fk_fire_read(udp->head, FK_MSG(fk_datagram, datagram));
    }
}

/* Returns whether the inbox is empty, and the channel may read on. */
static bool deliver(fk__udp *udp)
{
    unsigned first = udp->inbox.next;

    while (udp->inbox.next < udp->inbox.count && fk_channel_may_read(udp->head))
        deliver_one(udp);
    if (udp->inbox.next > first) {
        udp->has_delivered = true;
        fk_fire_read_complete(udp->head);
        on_flush(udp->head);
    }
    return udp->inbox.next == udp->inbox.count && fk_channel_may_read(udp->head);
}

/* Fills the empty inbox. Returns whether more may be waiting. */
static bool receive(fk__udp *udp)
{
    struct inbox *inbox = &udp->inbox;
    int received = recvmmsg(udp->watch.fd, inbox->headers, inbox->capacity, 0, NULL);

    inbox->next = 0;
    inbox->count = received > 0 ? (unsigned)received : 0;
    if (received < 0 && errno != EAGAIN)
        fk_fire_error(udp->head, -errno);
    return inbox->count == inbox->capacity;
}

/* Polling stops only here, so a pause that ends before input comes costs no system call. */
static void on_readable(fk__udp *udp)
{
    if (udp->input != INPUT_OPEN || !deliver(udp)) {
        watch(udp, false);
        return;
    }
    for (int i = 0; i < MAX_BATCHES; i++) {
        bool has_more = receive(udp);
        if (!deliver(udp) || !has_more)
            break;
    }
}

static void on_ready(void *arg, unsigned events)
{
    fk__udp *udp = arg;

    if (fk_channel_has_ended(udp->head)) { /* it may be waiting for an offloaded handler */
        fk_watch_set(udp->loop, &udp->watch, 0);
        return;
    }
    if (events & FK_WRITABLE)
        send_output(udp);
    if (events & FK_HANGUP && !(events & FK_BROKEN))
        fk__udp_drain(udp);
    if (events & FK_READABLE)
        on_readable(udp);
}

static void on_wake(fk_ctx *head)
{
    fk__udp *udp = udp_of(head);
    int err = udp->error;

    udp->error = 0;
    if (err)
        fk_fire_error(head, err);
    if (can_be_writable_again(udp)) {
        fk_resume(head);
        fk_set_full(head, false);
    }
    if (deliver(udp) && udp->input == INPUT_ENDING) {
        udp->input = INPUT_ENDED;
        fk_fire_drain(head);
    }
    if (!fk_is_paused(head))
        watch(udp, true);
}

/* What no handler took. */

static void log_error(fk_ctx *head, int err)
{
    fk_log(FK_LOG_WARN, "%s: %s",
           fk_channel_has_ended(head) ? "a UDP channel failed" : "dropping a datagram",
           strerror(-err));
}

static void close_through_pipeline(fk_ctx *head)
{
    fk_close(fk_pipeline_end(head));
}

/* A channel's life. */

static void on_close(fk_ctx *head)
{
    fk__udp *udp = udp_of(head);

    fk_channel_begin_close(head);
    if (udp->watch.fd < 0 && !entry_at(udp, 0))
        fk_abort(head);
    watch(udp, false);
    fk_channel_flush_later(head);
}

static void close_socket(fk__udp *udp)
{
    if (udp->watch.fd >= 0)
        close(udp->watch.fd);
    udp->watch.fd = -1;
    free(udp->inbox.headers);
    udp->inbox = (struct inbox){ 0 };
    udp->input = INPUT_ENDED;
    if (udp->role == WORKER)
        fk_loop_release(udp->loop);
}

/* Whether a worker's socket needs another channel. One that read nothing gets no last chance. */
static bool has_more_to_serve(const fk__udp *udp)
{
    return udp->input == INPUT_OPEN || (udp->has_delivered && udp->inbox.next < udp->inbox.count);
}

/* A worker's queue has replies to other peers than the one that made the channel fail. */
static void on_removed(fk_ctx *head)
{
    fk__udp *udp = udp_of(head);

    if (udp->role == WORKER)
        send_queue(udp);
    drop_queue(udp, head->channel->error ? head->channel->error : -EPIPE);
    fk_watch_set(udp->loop, &udp->watch, 0);
    udp->head = NULL;
    udp->blocked = false;
    udp->error = udp->refused_error = udp->unsent_error = 0;
    if (udp->role == WORKER && has_more_to_serve(udp))
        fk_timer_start(udp->loop, &udp->reopen, udp->has_delivered ? 0 : REOPEN_DELAY);
    else
        close_socket(udp);
    if (udp->role != WORKER)
        free(udp);
}

static int descriptor(const fk_ctx *head)
{
    return udp_of(head)->watch.fd;
}

static const fk_transport transport = {
    .handler = {
        .name = "udp",
        .state_size = sizeof(fk__udp *),
        .on_removed = on_removed,
        .on_drain = close_through_pipeline,
        .on_error = log_error,
        .on_write = on_write,
        .on_flush = on_flush,
        .on_close = on_close,
        .held_output = held_output,
        .on_deadline = on_write_timeout,
    },
    .on_wake = on_wake,
    .descriptor = descriptor,
};

bool fk__is_udp(const fk_ctx *head)
{
    return head->handler == &transport.handler;
}

static int new_channel(fk__udp *udp)
{
    int err = fk_channel_new(&udp->head, udp->loop, &transport, &udp->config.options);

    if (!err)
        *(fk__udp **)fk__state(udp->head) = udp;
    udp->has_delivered = false;
    return err;
}

static void activate(fk__udp *udp)
{
    fk_channel_activate(udp->head);
    fk_channel_flush_later(udp->head);
    fk_channel_wake(udp->head);
}

/* Adds the stages and starts. On failure the channel is aborted. */
static int serve(fk__udp *udp)
{
    int err = fk_channel_add(udp->head, udp->config.pipeline);

    if (!err)
        activate(udp);
    return err;
}

static void reopen(void *arg)
{
    fk__udp *udp = arg;
    int err = new_channel(udp);

    if (!err)
        err = serve(udp);
    else if (has_more_to_serve(udp))
        fk_timer_start(udp->loop, &udp->reopen, REOPEN_DELAY);
    else
        close_socket(udp);
    if (err)
        fk_log(FK_LOG_ERROR, "cannot serve a UDP socket: %s", strerror(-err));
}

static bool set_option(int fd, int level, int name, int value)
{
    return value == 0 || setsockopt(fd, level, name, &value, sizeof value) == 0;
}

static bool set_buffer_sizes(int fd, const fk_socket_options *options, int default_receive_buffer)
{
    return set_option(fd, SOL_SOCKET, SO_SNDBUF, options->send_buffer) &&
           set_option(fd, SOL_SOCKET, SO_RCVBUF,
                      options->receive_buffer ? options->receive_buffer : default_receive_buffer);
}

/* The option that has the kernel say which address each datagram came to. */
static bool has_packet_info(int fd, int family)
{
    int on = 0;

    getsockopt(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
               family == AF_INET ? IP_PKTINFO : IPV6_RECVPKTINFO, &on, &(socklen_t){ sizeof on });
    return on;
}

static void set_descriptor(fk__udp *udp, int fd)
{
    fk_address local = { .len = sizeof local.ipv6 };

    getsockname(fd, &local.any, &local.len);
    udp->watch.fd = fd;
    udp->is_wildcard = has_packet_info(fd, local.any.sa_family);
    for (unsigned i = 0; i < udp->inbox.capacity; i++) {
        udp->inbox.slots[i].datagram.local = local;
        reset_header(udp, &udp->inbox.headers[i].msg_hdr);
    }
}

/* Makes a socket's buffers and its first channel. It owns `fd`, which may be -1, even on failure.
 */
static int new_udp(fk__udp **out, fk_loop *loop, int fd, udp_role role, fk__listener_config config)
{
    fk__udp *udp = malloc(sizeof *udp);
    int err = -ENOMEM;

    if (udp) {
        *udp = (fk__udp){ .loop = loop,
                          .watch = { .ready = on_ready, .arg = udp, .fd = -1 },
                          .config = config,
                          .role = role,
                          .reopen = { .run = reopen, .arg = udp } };
        err = inbox_init(&udp->inbox, role == CLIENT ? CLIENT_BATCH : BATCH,
                         config.options.max_datagram);
    }
    if (!err)
        err = new_channel(udp);
    if (err) {
        fk__udp_free(udp);
        if (fd >= 0)
            close(fd);
        return err;
    }
    if (fd >= 0)
        set_descriptor(udp, fd);
    *out = udp;
    return 0;
}

int fk__udp_new_client(fk_ctx **head, fk_loop *loop, const fk_socket_options *options)
{
    fk__listener_config config = { .options = options ? *options : (fk_socket_options){ 0 } };
    if (!fk__socket_options_are_valid(&config.options))
        return -EINVAL;

    fk__udp *udp;
    int err = new_udp(&udp, loop, -1, CLIENT, config);
    if (!err)
        *head = udp->head;
    return err;
}

void fk__udp_start(fk_ctx *head, int fd)
{
    set_descriptor(udp_of(head), fd);
    activate(udp_of(head));
}

int fk__udp_listen(fk_loop *loop, const fk_address *address, const fk_listener *listener,
                   fk_ref *out)
{
    fk__listener_config config = { .pipeline = listener->pipeline, .options = listener->socket };
    int fd = listener->filters ? -EINVAL : fk__udp_bind(address, &listener->socket, false);
    if (fd < 0)
        return fd;

    fk__udp *udp;
    int err = new_udp(&udp, loop, fd, LISTENER, config);
    if (!err)
        err = serve(udp);
    if (!err && out)
        *out = fk__channel_last(udp->head);
    return err;
}

int fk__udp_serve(fk__udp **out, fk_loop *loop, int fd, const fk__listener_config *listener)
{
    /* The socket may be older than these options, or than a change of net.core.rmem_max. */
    set_buffer_sizes(fd, &listener->options, DEFAULT_RECEIVE_BUFFER);

    *out = NULL;
    int err = new_udp(out, loop, fd, WORKER, *listener);
    if (err)
        return err;
    fk_loop_hold(loop);
    return serve(*out);
}

void fk__udp_drain(fk__udp *udp)
{
    if (udp->input != INPUT_OPEN)
        return;
    udp->input = INPUT_ENDING;
    if (udp->head) {
        fk_channel_wake(udp->head);
    } else if (!has_more_to_serve(udp)) {
        fk_timer_cancel(udp->loop, &udp->reopen);
        close_socket(udp);
    }
}

void fk__udp_free(fk__udp *udp)
{
    if (udp)
        free(udp->inbox.headers);
    free(udp);
}

/* Sockets. */

static int close_with_errno(int fd)
{
    int err = -errno;

    close(fd);
    return err;
}

int fk__udp_open(int family, const fk_socket_options *options)
{
    if (family == AF_UNIX || !fk__socket_options_are_valid(options))
        return -EINVAL;

    int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    return set_buffer_sizes(fd, options, 0) ? fd : close_with_errno(fd);
}

/* SO_REUSEADDR is left off: on UDP it would let any other program take the port's datagrams. */
int fk__udp_bind(const fk_address *address, const fk_socket_options *options, bool shared)
{
    int fd = fk__udp_open(address->any.sa_family, options);
    if (fd < 0)
        return fd;

    bool is_wildcard = fk__address_is_wildcard(address);
    bool is_set = address->any.sa_family == AF_INET
                      ? set_option(fd, IPPROTO_IP, IP_PKTINFO, is_wildcard)
                      : set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, is_wildcard) &&
                            set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
    return is_set && set_buffer_sizes(fd, options, DEFAULT_RECEIVE_BUFFER) &&
                   set_option(fd, SOL_SOCKET, SO_REUSEPORT, shared) &&
                   bind(fd, &address->any, address->len) == 0
               ? fd
               : close_with_errno(fd);
}
