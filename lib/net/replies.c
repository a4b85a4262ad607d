#include "lib/net/replies.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>

static _Thread_local fk__replies *current __attribute__((tls_model("initial-exec")));

/* An initializer would zero all the bytes. */
void fk__replies_open(fk__replies *replies, const fk_ctx *head, size_t limit)
{
    replies->outer = current;
    replies->head = head;
    replies->len = 0;
    replies->capacity = MIN(limit, sizeof replies->bytes);
    current = replies;
}

void fk__replies_close(fk__replies *replies)
{
    current = replies->outer;
}

fk__replies *fk__replies_of(const fk_ctx *head)
{
    fk__replies *replies = current;

    while (replies && replies->head != head)
        replies = replies->outer;
    return replies;
}

bool fk__replies_add(fk__replies *replies, fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);

    if (!bytes || bytes->len == 0 || bytes->len > replies->capacity - replies->len)
        return false;
    memcpy(replies->bytes + replies->len, bytes->ptr, bytes->len);
    replies->len += bytes->len;
    return true;
}

static int queue_from(fk__replies *replies, size_t start, fk__outbound **queue)
{
    fk_bytes rest = fk_view(replies->bytes + start, replies->len - start);

    replies->len = 0;
    return rest.len ? fk__outbound_add(queue, FK_MSG(fk_bytes, &rest)) : 0;
}

int fk__replies_queue(fk__replies *replies, fk__outbound **queue)
{
    return queue_from(replies, 0, queue);
}

int fk__replies_send(fk__replies *replies, int fd, int flags, fk__outbound **queue, uint64_t *sent)
{
    ssize_t taken = send(fd, replies->bytes, replies->len, flags);

    *sent = taken > 0 ? (uint64_t)taken : 0;
    if (taken < 0 && errno != EAGAIN && errno != EINTR)
        return -errno;
    return queue_from(replies, *sent, queue);
}
