/*
 * A socket's output: bytes, and between them the file regions and receipts that few channels have.
 */
#ifndef LIB_NET_OUTBOUND_H
#define LIB_NET_OUTBOUND_H

#include "lib/pipeline/channel.h"

/* It exists only while it holds something: an empty queue is a NULL pointer. */
typedef struct {
    fk_chain bytes;
    struct fk__stop *first, *last; /* the messages that are not bytes */
    struct fk__stop *file;         /* the first of them with anything to send */
    uint64_t sent;                 /* of `bytes` */
    size_t overhead;
    uint64_t file_bytes;
} fk__outbound;

/* What the queue costs to hold. */
static inline size_t fk__outbound_memory(const fk__outbound *queue)
{
    return queue ? queue->bytes.len + queue->overhead : 0;
}

/* That, and what is still in files. */
static inline uint64_t fk__outbound_backlog(const fk__outbound *queue)
{
    return queue ? fk__outbound_memory(queue) + queue->file_bytes : 0;
}

/* Returns 0, -EINVAL for a type that sockets do not send, or why the message cannot be kept. */
int fk__outbound_add(fk__outbound **queue, fk_msg msg);

/*
 * Sends until the queue is empty, the socket is full, or others have waited long enough, and tells
 * the channel of the receipts that it reaches. Stores how many bytes went, and returns 0 or -errno.
 * `flags` are those of send().
 */
int fk__outbound_send(fk__outbound **queue, int fd, int flags, fk__channel *channel,
                      uint64_t *sent);

void fk__outbound_clear(fk__outbound **queue);

#endif
