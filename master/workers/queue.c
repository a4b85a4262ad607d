/*
 * Sends connections to a worker, and notices when it does not read them. A stopped or stuck worker
 * raises no event, so while connections may be waiting, a timer checks that their number falls.
 */
#include "master/workers/queue.h"

#include "lib/ipc/control.h"

#include <fyke/log.h>

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define STALL_TIME FK_MS(100)

/* Room for about 64 messages: descriptors in flight count against RLIMIT_NOFILE. */
enum { SEND_BUFFER = 24 * 1024 };

/* If the watch cannot be set, `returned` makes the next dispatch look anyway. */
static void update_watch(fk__queue *queue)
{
    unsigned events = (queue->sending == FK__QUEUE_FULL ? FK_WRITABLE : 0U) |
                      (queue->returned || queue->refusing ? 0U : FK_READABLE);
    if (fk_watch_set(queue->loop, &queue->master_end, events) < 0)
        queue->returned = true;
}

static void on_ready(void *arg, unsigned events)
{
    fk__queue *queue = arg;
    if (events & FK_WRITABLE)
        queue->sending = FK__QUEUE_READY;
    if (events & FK_READABLE)
        queue->returned = true;
    update_watch(queue);
}

static void expect_progress(fk__queue *queue, size_t unread)
{
    queue->unread = unread;
    fk_timer_start(queue->loop, &queue->progress, STALL_TIME);
}

static void check_progress(void *arg)
{
    fk__queue *queue = arg;
    size_t waiting = fk__handoff_waiting(queue->worker_end);
    on_ready(queue, FK_WRITABLE);
    if (waiting == 0)
        return;

    queue->stalled = waiting == queue->unread;
    expect_progress(queue, waiting);
}

static fk__queue queue_at(fk__queue *queue, fk_loop *loop, int master_end, int worker_end)
{
    return (fk__queue){ .loop = loop,
                        .master_end = { .ready = on_ready, .arg = queue, .fd = master_end },
                        .worker_end = worker_end,
                        .progress = { .run = check_progress, .arg = queue } };
}

static int set_send_buffer(int fd, int size)
{
    return setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size) < 0 ? -errno : 0;
}

/*
 * A worker returns connections while its end is writable. The buffer allows about one message for
 * every 64 descriptors of the limit. Descriptors in flight count against that limit, so more could
 * keep the master from sending any.
 */
static int return_buffer_size(void)
{
    enum { PER_DESCRIPTOR = 24, MOST_DESCRIPTORS = 4096 };
    return MAX(PER_DESCRIPTOR * MIN(getdtablesize(), MOST_DESCRIPTORS), FK__HANDOFF_INLINE);
}

int fk__queue_open(fk__queue *queue, fk_loop *loop)
{
    *queue = queue_at(queue, loop, -1, -1);
    int err = fk__ipc_pair(&queue->master_end.fd, &queue->worker_end);
    if (!err)
        err = set_send_buffer(queue->master_end.fd, SEND_BUFFER);
    if (!err)
        err = set_send_buffer(queue->worker_end, return_buffer_size());
    return err ? err : fk_watch_set(loop, &queue->master_end, FK_READABLE);
}

int fk__queue_adopt(fk__queue *queue, fk_loop *loop, int master_end, int worker_end,
                    uint64_t dispatched)
{
    *queue = queue_at(queue, loop, master_end, worker_end);
    queue->dispatched = dispatched;
    expect_progress(queue, fk__handoff_waiting(worker_end));
    return fk_watch_set(loop, &queue->master_end, FK_READABLE);
}

void fk__queue_close(fk__queue *queue)
{
    if (queue->worker_end < 0)
        return;
    fk_timer_cancel(queue->loop, &queue->progress);
    fk_watch_set(queue->loop, &queue->master_end, 0);
    close(queue->master_end.fd);
    close(queue->worker_end);
}

size_t fk__queue_send(fk__queue *queue, fk__handoff *batch, size_t count)
{
    if (!fk_timer_is_pending(&queue->progress))
        expect_progress(queue, 0);
    for (size_t i = 0; i < count; i++)
        queue->unread += fk__handoff_size(&batch[i]);

    size_t done = 0;
    int sent = 0;
    while (done < count &&
           (sent = fk__handoff_send(queue->master_end.fd, batch + done, count - done)) > 0)
        done += (size_t)sent;
    for (size_t i = done; i < count; i++)
        queue->unread -= fk__handoff_size(&batch[i]);
    queue->dispatched += done;
    queue->sending = done == count     ? FK__QUEUE_READY
                     : sent == -EAGAIN ? FK__QUEUE_FULL
                                       : FK__QUEUE_RETRYING;
    update_watch(queue);
    return done;
}

static size_t drop_failed(fk__handoff *batch, int count)
{
    size_t intact = 0;
    for (int i = 0; i < count; i++) {
        if (batch[i].fd >= 0)
            batch[intact++] = batch[i];
        else
            fk_log(FK_LOG_WARN, "cannot take a connection back: %s", strerror(-batch[i].fd));
    }
    return intact;
}

size_t fk__queue_take_back(fk__queue *queue, fk__handoff *batch, size_t count)
{
    int taken = fk__handoff_receive(queue->worker_end, batch, count);
    for (int i = 0; i < taken; i++) {
        queue->dispatched--;
        queue->unread -= fk__handoff_size(&batch[i]);
    }
    return drop_failed(batch, taken);
}

size_t fk__queue_take_returns(fk__queue *queue, fk__handoff *batch, size_t count)
{
    int taken = fk__handoff_receive(queue->master_end.fd, batch, count);
    /* After a shortage the socket stays unwatched, and the next dispatch retries. */
    queue->returned = taken != -EAGAIN && taken != -EINTR && taken != -EPIPE;
    queue->refusing |= taken == -EPIPE;
    update_watch(queue);
    return drop_failed(batch, taken);
}

/* Connections already returned can still be read. */
void fk__queue_refuse_returns(fk__queue *queue)
{
    if (!queue->refusing)
        shutdown(queue->master_end.fd, SHUT_RD);
}

void fk__queue_shutdown(fk__queue *queue)
{
    shutdown(queue->master_end.fd, SHUT_RDWR);
}

bool fk__queue_has_unread(const fk__queue *queue)
{
    return fk_timer_is_pending(&queue->progress) && fk__handoff_waiting(queue->worker_end) > 0;
}

bool fk__queue_is_empty(const fk__queue *queue)
{
    return !fk__queue_has_unread(queue) && fk__handoff_waiting(queue->master_end.fd) == 0;
}
