/* A socket's output: bytes, and between them the file regions and receipts that few channels have.
 */
#ifndef LIB_NET_OUTBOUND_H
#define LIB_NET_OUTBOUND_H

#include "lib/pipeline/channel.h"

/* The messages that are not bytes. There is at least one. */
typedef struct {
    struct fk__stop *first, *last;
    struct fk__stop *file; /* the first with anything to send, or NULL */
    uint64_t sent;         /* bytes, not of files, since there have been stops */
    size_t overhead;
    uint64_t file_bytes;
} fk__stops;

/* A zeroed one is empty. */
typedef struct {
    fk_chain bytes;
    fk__stops *stops; /* or NULL */
} fk__outbound;

static inline bool fk__outbound_is_empty(const fk__outbound *queue)
{
    return !queue->bytes.len && !queue->stops;
}

/* What the queue costs to hold. */
static inline size_t fk__outbound_memory(const fk__outbound *queue)
{
    return queue->bytes.len + (queue->stops ? queue->stops->overhead : 0);
}

/* That, and what is still in files. */
static inline uint64_t fk__outbound_backlog(const fk__outbound *queue)
{
    return fk__outbound_memory(queue) + (queue->stops ? queue->stops->file_bytes : 0);
}

/* Returns 0, -EINVAL for a type that sockets do not send, or why the message cannot be kept. */
int fk__outbound_add(fk__outbound *queue, fk_msg msg);

/*
 * Sends until the queue is empty, the socket is full, or others have waited long enough, and tells
 * the channel of the receipts that it reaches. Returns 0 or -errno.
 */
int fk__outbound_send(fk__outbound *queue, int fd, fk__channel *channel);

void fk__outbound_clear(fk__outbound *queue);

#endif
