/*
 * Saving and restoring descriptors. A handler's on_save gets only a buffer, so the list that
 * collects them is the thread's, for as long as a worker saves or restores one connection.
 */
#include "lib/pipeline/attachments.h"

#include <fyke/transport.h>

#include <errno.h>

static _Thread_local fk__attachments *current;

fk__attachments *fk__attachments_use(fk__attachments *attachments)
{
    fk__attachments *previous = current;

    current = attachments;
    return previous;
}

static int attach(fk_buf *state, int fd, fk_ctx *head)
{
    if (fd < 0)
        return -EBADF;
    if (!current || current->count == current->capacity)
        return -EAGAIN;
    fk_save_number(state, current->count);
    current->fds[current->count] = fd;
    current->channels[current->count++] = head;
    return 0;
}

int fk_save_descriptor(fk_buf *state, int fd)
{
    return attach(state, fd, NULL);
}

int fk__attach_channel(fk_buf *state, fk_ctx *head)
{
    for (size_t i = 0; current && i < current->count; i++)
        if (current->channels[i] == head)
            return -EINVAL;
    return attach(state, fk_channel_descriptor(head), head);
}

int fk_restore_descriptor(fk_saved *saved)
{
    uint64_t index = fk_restore_number(saved);

    saved->failed |= !current || index >= current->count || current->fds[index] < 0;
    if (saved->failed)
        return -EPROTO;

    int fd = current->fds[index];
    current->fds[index] = -1;
    return fd;
}
