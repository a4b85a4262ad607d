/*
 * Queueing a socket's output, and sending it in order. All the bytes are one chain, so that one
 * sendmsg() takes many writes. The rarer messages, file regions and write barriers, are entries in
 * a list beside it, each with its position in the bytes. Files go by sendfile().
 */
#include "lib/net/write_queue.h"

#include "lib/buffer/block.h"

#include <fyke/file.h>
#include <fyke/log.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_SENDS = 16,
    MAX_SEGMENTS = 256,
    MAX_FILE_SEND = 1 << 20,
    BARRIER_COST = 128,
    FILE_COST = 4096,           /* for its descriptor, so that many small files push back too */
    RESTORED_PIECE = 60 * 1024, /* a pool that has no room for a large block may have small ones */
};

struct fk__write_entry {
    struct fk__write_entry *next;
    uint64_t position; /* it is reached when that many bytes are `sent` */
    fk_msg msg;
};

static int keep_region(void *copy)
{
    fk_file_region *region = copy;

    if (region->offset < 0 || region->len > (uint64_t)(INT64_MAX - region->offset))
        return -EINVAL;
    region->fd = fcntl(region->fd, F_DUPFD_CLOEXEC, 0);
    return region->fd < 0 ? -errno : 0;
}

static void drop_region(void *kept)
{
    close(((fk_file_region *)kept)->fd);
}

const fk_type fk_file_region_type = { "file region", sizeof(fk_file_region), keep_region,
                                      drop_region };

int fk_save_file_region(fk_buf *state, const fk_file_region *region)
{
    fk_save_number(state, (uint64_t)region->offset);
    fk_save_number(state, region->len);
    return fk_save_descriptor(state, region->fd);
}

int fk_restore_file_region(fk_saved *saved, fk_file_region *region)
{
    region->offset = (off_t)fk_restore_number(saved);
    region->len = (size_t)fk_restore_number(saved);
    region->fd = fk_restore_descriptor(saved);
    return region->fd < 0 ? region->fd : 0;
}

static fk_file_region *region_of(const struct fk__write_entry *entry)
{
    return (fk_file_region *)FK_AS(fk_file_region, entry->msg);
}

static size_t cost_of(const struct fk__write_entry *entry)
{
    return region_of(entry) ? FILE_COST : BARRIER_COST;
}

static size_t file_bytes_of(const struct fk__write_entry *entry)
{
    return region_of(entry) ? region_of(entry)->len : 0;
}

static int add_entry(fk__write_queue *queue, fk_msg msg)
{
    struct fk__write_entry *entry = fk_alloc(sizeof *entry);
    int err = entry ? fk_msg_keep(&entry->msg, msg) : -ENOMEM;
    if (err) {
        fk_free(entry);
        return err;
    }

    entry->next = NULL;
    entry->position = queue->sent + queue->bytes.len;
    *(queue->first ? &queue->last->next : &queue->first) = entry;
    queue->last = entry;
    if (!queue->file && file_bytes_of(entry))
        queue->file = entry;
    queue->overhead += cost_of(entry);
    queue->file_bytes += file_bytes_of(entry);
    return 0;
}

static void drop_first_entry(fk__write_queue *queue)
{
    struct fk__write_entry *entry = queue->first;

    queue->first = entry->next;
    queue->overhead -= cost_of(entry);
    fk_msg_drop(&entry->msg);
    fk_free(entry);
}

static bool is_empty(const fk__write_queue *queue)
{
    return !queue->bytes.len && !queue->first;
}

void fk__write_queue_clear(fk__write_queue **queue)
{
    if (!*queue)
        return;
    fk_chain_clear(&(*queue)->bytes);
    while ((*queue)->first)
        drop_first_entry(*queue);
    fk_free(*queue);
    *queue = NULL;
}

static int add(fk__write_queue *queue, fk_msg msg)
{
    if (msg.type == &fk_bytes_type)
        return fk_chain_add(&queue->bytes, *(const fk_bytes *)msg.body);
    if (msg.type == &fk_chain_type)
        return fk_chain_add_all(&queue->bytes, msg.body);
    if (msg.type == &fk_file_region_type || msg.type == &fk_write_barrier_type)
        return add_entry(queue, msg);
    fk_log(FK_LOG_ERROR, "no handler encoded a message of type %s for the socket", msg.type->name);
    return -EINVAL;
}

int fk__write_queue_add(fk__write_queue **queue, fk_msg msg)
{
    if (!*queue) {
        *queue = fk_alloc(sizeof **queue);
        if (!*queue)
            return -ENOMEM;
        **queue = (fk__write_queue){ 0 };
    }

    int err = add(*queue, msg);
    if (is_empty(*queue))
        fk__write_queue_clear(queue);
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
static int send_bytes(fk__write_queue *queue, int fd, int flags)
{
    const struct fk__write_entry *file = queue->file;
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

static int send_file(fk__write_queue *queue, int fd)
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

/* Drops the entries at the front that have nothing left to send, before them or of their own. */
static void pass_entries(fk__write_queue *queue, fk_ctx *head)
{
    while (queue->first) {
        const struct fk__write_entry *entry = queue->first;
        if (entry->position > queue->sent || file_bytes_of(entry))
            return;
        if (!region_of(entry))
            fk_channel_complete_write(head, entry->msg, 0);
        drop_first_entry(queue);
    }
}

int fk__write_queue_send(fk__write_queue **link, int fd, int flags, fk_ctx *head, uint64_t *sent)
{
    fk__write_queue *queue = *link;
    int err = 0;

    pass_entries(queue, head);
    for (int sends = 0; !err && sends < MAX_SENDS && !is_empty(queue); sends++) {
        bool at_file = queue->file && queue->file->position == queue->sent;
        uint64_t unsent = fk__write_queue_backlog(queue);
        err = at_file ? send_file(queue, fd) : send_bytes(queue, fd, flags);
        *sent += unsent - fk__write_queue_backlog(queue);
        pass_entries(queue, head);
    }
    if (is_empty(queue))
        fk__write_queue_clear(link);
    return err == -EAGAIN || err == -EINTR ? 0 : err;
}

/* The bytes are one field. Each file region follows: its position in them, and what is left. */
int fk__write_queue_save(const fk__write_queue *queue, fk_buf *state)
{
    fk_save_number(state, queue ? queue->bytes.len : 0);
    if (!queue)
        return 0;
    fk_buf_reserve(state, queue->bytes.len + sizeof(uint64_t));
    for (const fk_chain_part *part = queue->bytes.first; part; part = fk_chain_part_next(part))
        fk_buf_put(state, fk_chain_part_bytes(part));

    int err = 0;
    for (const struct fk__write_entry *entry = queue->file; entry && !err; entry = entry->next) {
        if (!file_bytes_of(entry))
            continue;
        fk_save_number(state, entry->position - queue->sent);
        err = fk_save_file_region(state, region_of(entry));
    }
    return err;
}

static int restore_bytes(fk__write_queue **queue, fk_bytes bytes)
{
    size_t size = fk__block_is_worth_sharing(bytes) ? bytes.len : RESTORED_PIECE;
    int err = 0;

    for (size_t at = 0; at < bytes.len && !err; at += size) {
        fk_bytes piece = fk_slice(bytes, at, MIN(bytes.len - at, size));
        err = fk__write_queue_add(queue, FK_MSG(fk_bytes, &piece));
    }
    return err;
}

static int restore_region(fk__write_queue **queue, fk_saved *saved)
{
    fk_file_region region;
    int err = fk_restore_file_region(saved, &region);
    if (err)
        return err;

    err = fk__write_queue_add(queue, FK_MSG(fk_file_region, &region));
    close(region.fd);
    return err;
}

int fk__write_queue_restore(fk__write_queue **queue, fk_saved *saved)
{
    fk_bytes bytes = fk_restore_bytes(saved);
    size_t at = 0;

    while (saved->rest.len && !saved->failed) {
        uint64_t position = fk_restore_number(saved);
        if (position < at || position > bytes.len)
            return -EPROTO;

        int err = restore_bytes(queue, fk_slice(bytes, at, position - at));
        if (!err)
            err = restore_region(queue, saved);
        if (err)
            return err;
        at = position;
    }
    return saved->failed ? -EPROTO : restore_bytes(queue, fk_skip(bytes, at));
}
