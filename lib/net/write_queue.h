/* A socket's unsent output. */
#ifndef LIB_NET_WRITE_QUEUE_H
#define LIB_NET_WRITE_QUEUE_H

#include <fyke/migration.h>
#include <fyke/transport.h>

/* It exists only while it holds something: an empty queue is a NULL pointer. */
typedef struct {
    fk_chain bytes;
    struct fk__write_entry *first, *last; /* the messages that are not bytes */
    struct fk__write_entry *file;         /* the first of them with anything to send */
    uint64_t sent;                        /* of `bytes` */
    size_t overhead;                      /* what the entries are taken to cost */
    uint64_t file_bytes;
} fk__write_queue;

/* What the queue costs to hold. */
static inline size_t fk__write_queue_memory(const fk__write_queue *queue)
{
    return queue ? queue->bytes.len + queue->overhead : 0;
}

/* That, and what is still in files. */
static inline uint64_t fk__write_queue_backlog(const fk__write_queue *queue)
{
    return queue ? fk__write_queue_memory(queue) + queue->file_bytes : 0;
}

/* Returns 0, -EINVAL for a type that sockets do not send, or why the message cannot be kept. */
int fk__write_queue_add(fk__write_queue **queue, fk_msg msg);

/*
 * Sends until the queue is empty, the socket is full, or other channels have waited long enough.
 * Completes the write barriers that it passes. `flags` are those of send(). Adds the bytes that
 * went to *sent, and returns 0 or -errno.
 */
int fk__write_queue_send(fk__write_queue **link, int fd, int flags, fk_ctx *head, uint64_t *sent);

void fk__write_queue_clear(fk__write_queue **queue);

/* The last fields of a socket's state. Barriers stay behind. They return 0 or -errno. */
int fk__write_queue_save(const fk__write_queue *queue, fk_buf *state);
int fk__write_queue_restore(fk__write_queue **queue, fk_saved *saved);

#endif
