/* Queueing output, and sending it in order: bytes gathered, files by sendfile. */
#include "lib/net/outbound.h"

#include "lib/pipeline/completion.h"

#include <fyke/file.h>
#include <fyke/log.h>

#include <errno.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

enum {
    MAX_SENDS = 16,
    MAX_SEGMENTS = 256,
    MAX_FILE_SEND = 1 << 20,
    RECEIPT_COST = 128,
    FILE_COST = 4096, /* for its descriptor, so that many small files push back too */
};

struct fk__stop {
    struct fk__stop *next;
    uint64_t position; /* it is reached when that many bytes are `sent` */
    fk_msg msg;
};

static fk_file_region *region_of(const struct fk__stop *stop)
{
    return (fk_file_region *)FK_AS(fk_file_region, stop->msg);
}

static size_t cost_of(const struct fk__stop *stop)
{
    return region_of(stop) ? FILE_COST : RECEIPT_COST;
}

static size_t file_bytes_of(const struct fk__stop *stop)
{
    return region_of(stop) ? region_of(stop)->len : 0;
}

static int add_stop(fk__outbound *queue, fk_msg msg)
{
    struct fk__stop *stop = fk_alloc(sizeof *stop);
    int err = stop ? fk_msg_keep(&stop->msg, msg) : -ENOMEM;
    if (err) {
        fk_free(stop);
        return err;
    }

    stop->next = NULL;
    stop->position = queue->sent + queue->bytes.len;
    *(queue->first ? &queue->last->next : &queue->first) = stop;
    queue->last = stop;
    if (!queue->file && file_bytes_of(stop))
        queue->file = stop;
    queue->overhead += cost_of(stop);
    queue->file_bytes += file_bytes_of(stop);
    return 0;
}

static void drop_first_stop(fk__outbound *queue)
{
    struct fk__stop *stop = queue->first;

    queue->first = stop->next;
    queue->overhead -= cost_of(stop);
    fk_msg_drop(&stop->msg);
    fk_free(stop);
}

static bool is_empty(const fk__outbound *queue)
{
    return !queue->bytes.len && !queue->first;
}

void fk__outbound_clear(fk__outbound **queue)
{
    if (!*queue)
        return;
    fk_chain_clear(&(*queue)->bytes);
    while ((*queue)->first)
        drop_first_stop(*queue);
    fk_free(*queue);
    *queue = NULL;
}

static int add(fk__outbound *queue, fk_msg msg)
{
    if (msg.type == &fk_bytes_type)
        return fk_chain_add(&queue->bytes, *(const fk_bytes *)msg.body);
    if (msg.type == &fk_chain_type)
        return fk_chain_add_all(&queue->bytes, msg.body);
    if (msg.type == &fk_file_region_type || msg.type == &fk__receipt_type)
        return add_stop(queue, msg);
    fk_log(FK_LOG_ERROR, "no handler encoded a message of type %s for the socket", msg.type->name);
    return -EINVAL;
}

int fk__outbound_add(fk__outbound **queue, fk_msg msg)
{
    if (!*queue) {
        *queue = fk_alloc(sizeof **queue);
        if (!*queue)
            return -ENOMEM;
        **queue = (fk__outbound){ 0 };
    }

    int err = add(*queue, msg);
    if (is_empty(*queue))
        fk__outbound_clear(queue);
    return err;
}

/* Offers at most the first `*len` bytes, and stores how many. Returns as send() does. */
static ssize_t send_front(int fd, const fk_chain *bytes, size_t *len, int flags)
{
    if (bytes->first == bytes->last)
        return send(fd, fk_chain_part_bytes(bytes->first).ptr, *len, flags);

    struct iovec segments[MAX_SEGMENTS];
    struct msghdr message = { .msg_iov = segments };
    size_t left = *len;
    for (const fk_chain_part *part = bytes->first; left && message.msg_iovlen < MAX_SEGMENTS;
         part = fk_chain_part_next(part)) {
        fk_bytes view = fk_chain_part_bytes(part);
        size_t taken = MIN(view.len, left);
        segments[message.msg_iovlen++] = (struct iovec){ (void *)view.ptr, taken };
        left -= taken;
    }
    *len -= left;
    return sendmsg(fd, &message, flags);
}

/* This and send_file() return 0 if all that they offered went, or -errno: -EAGAIN if less did. */
static int send_bytes(fk__outbound *queue, int fd, int flags)
{
    const struct fk__stop *file = queue->file;
    size_t len = file ? (size_t)(file->position - queue->sent) : queue->bytes.len;

    ssize_t sent = send_front(fd, &queue->bytes, &len, flags | (file ? MSG_MORE : 0));
    if (sent < 0)
        return -errno;
    fk_chain_consume(&queue->bytes, (size_t)sent);
    queue->sent += (size_t)sent;
    return (size_t)sent < len ? -EAGAIN : 0;
}

/* sendfile() has no MSG_NOSIGNAL. Returns how many bytes went, or -errno. */
static ssize_t sendfile_quietly(int fd, fk_file_region *region, size_t len)
{
    sigset_t sigpipe;
    sigset_t before;

    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    ssize_t sent = sendfile(fd, region->fd, &region->offset, len);
    if (sent < 0)
        sent = -errno;
    if (sent != (ssize_t)len)
        sigtimedwait(&sigpipe, NULL, &(struct timespec){ 0 });
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return sent;
}

static int send_file(fk__outbound *queue, int fd)
{
    fk_file_region *region = region_of(queue->file);
    size_t len = MIN(region->len, MAX_FILE_SEND);
    ssize_t sent = sendfile_quietly(fd, region, len);

    if (sent <= 0)
        return sent ? (int)sent : -ENODATA;
    region->len -= (size_t)sent;
    queue->file_bytes -= (size_t)sent;
    while (queue->file && !file_bytes_of(queue->file))
        queue->file = queue->file->next;
    return (size_t)sent < len ? -EAGAIN : 0;
}

/* Drops the stops at the front that have nothing left to send, before them or of their own. */
static void pass_stops(fk__outbound *queue, fk__channel *channel)
{
    while (queue->first) {
        const struct fk__stop *stop = queue->first;
        if (stop->position > queue->sent || file_bytes_of(stop))
            return;
        if (!region_of(stop))
            fk__completions_reach(channel, stop->msg, 0);
        drop_first_stop(queue);
    }
}

static int send_some(fk__outbound *queue, int fd, int flags, fk__channel *channel, uint64_t *sent)
{
    int err = 0;

    pass_stops(queue, channel);
    for (int sends = 0; !err && sends < MAX_SENDS && !is_empty(queue); sends++) {
        bool at_file = queue->file && queue->file->position == queue->sent;
        uint64_t unsent = fk__outbound_backlog(queue);
        err = at_file ? send_file(queue, fd) : send_bytes(queue, fd, flags);
        *sent += unsent - fk__outbound_backlog(queue);
        pass_stops(queue, channel);
    }
    return err == -EAGAIN || err == -EINTR ? 0 : err;
}

int fk__outbound_send(fk__outbound **queue, int fd, int flags, fk__channel *channel, uint64_t *sent)
{
    *sent = 0;
    int err = *queue ? send_some(*queue, fd, flags, channel, sent) : 0;

    if (*queue && is_empty(*queue))
        fk__outbound_clear(queue);
    return err;
}
