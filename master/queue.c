/* Sending connections to a worker, and noticing when it does not take them. */
#include "master/queue.h"

#include "lib/ipc/control.h"

#include <fyke/log.h>

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define STALL_TIME FK_MS(100)

/* Room for about 64 messages: descriptors in flight count against RLIMIT_NOFILE. */
enum { SEND_BUFFER = 24 * 1024 };

static void unblock(void *arg, unsigned events)
{
    (void)events;
    fk__queue *queue = arg;
    queue->blocked = false;
    fk_watch_set(queue->loop, &queue->near_end, 0);
}

static void check_progress(void *arg)
{
    fk__queue *queue = arg;
    size_t waiting = fk__handoff_waiting(queue->far_end);
    unblock(queue, 0);
    if (waiting == 0)
        return;

    queue->stalled = queue->handed - waiting == queue->received;
    queue->received = queue->handed - waiting;
    fk_timer_start(queue->loop, &queue->progress, STALL_TIME);
}

int fk__queue_open(fk__queue *queue, fk_loop *loop)
{
    *queue = (fk__queue){ .loop = loop,
                          .near_end = { .ready = unblock, .arg = queue, .fd = -1 },
                          .far_end = -1,
                          .progress = { .run = check_progress, .arg = queue } };
    int err = fk__ipc_pair(&queue->near_end.fd, &queue->far_end);
    if (!err && setsockopt(queue->near_end.fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER },
                           sizeof(int)) < 0)
        return -errno;
    return err;
}

void fk__queue_close(fk__queue *queue)
{
    if (queue->far_end < 0)
        return;
    fk_timer_cancel(queue->loop, &queue->progress);
    fk_watch_set(queue->loop, &queue->near_end, 0);
    close(queue->near_end.fd);
    close(queue->far_end);
}

size_t fk__queue_send(fk__queue *queue, const fk__handoff *batch, size_t count)
{
    if (!fk_timer_is_pending(&queue->progress)) {
        queue->received = queue->handed;
        fk_timer_start(queue->loop, &queue->progress, STALL_TIME);
    }

    size_t done = 0;
    int sent = 0;
    while (done < count &&
           (sent = fk__handoff_send(queue->near_end.fd, batch + done, count - done)) > 0)
        done += (size_t)sent;
    queue->handed += done;
    queue->blocked = done < count;

    /* A shortage, such as too many descriptors in flight, leaves it writable: the timer retries. */
    if (sent == -EAGAIN)
        fk_watch_set(queue->loop, &queue->near_end, FK_WRITABLE);
    return done;
}

size_t fk__queue_take_back(fk__queue *queue, fk__handoff *batch, size_t count)
{
    int taken = fk__handoff_receive(queue->far_end, batch, count);
    size_t intact = 0;
    for (int i = 0; i < taken; i++) {
        queue->handed--;
        if (batch[i].fd >= 0)
            batch[intact++] = batch[i];
        else
            fk_log(FK_LOG_WARN, "cannot take a connection back: %s", strerror(-batch[i].fd));
    }
    return intact;
}

bool fk__queue_is_empty(const fk__queue *queue)
{
    return !fk_timer_is_pending(&queue->progress) || fk__handoff_waiting(queue->far_end) == 0;
}
