/* Taking connections from the master, and counting them out again. */
#include "worker/intake.h"

#include "lib/ipc/handoff.h"
#include "lib/loop/arena.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Left for what handlers and their threads open. */
enum { SPARE_DESCRIPTORS = 16 };

/* Descriptors that are not connections close unseen. */
#define RETRY_INTERVAL FK_MS(100)

static size_t room(void)
{
    size_t available = fk__free_descriptors(SPARE_DESCRIPTORS + FK__HANDOFF_BATCH);
    return available > SPARE_DESCRIPTORS ? available - SPARE_DESCRIPTORS : 0;
}

static void wait_for_room(fk__intake *intake)
{
    intake->full = true;
    fk_watch_set(intake->loop, &intake->queue, 0);
    fk_timer_start(intake->loop, &intake->retry, RETRY_INTERVAL);
}

static void retry(void *arg)
{
    fk__intake *intake = arg;
    intake->full = false;
    if (room() == 0 || fk_watch_set(intake->loop, &intake->queue, FK_READABLE) < 0)
        wait_for_room(intake);
}

static void count_closed(void *arg)
{
    fk__intake *intake = arg;
    atomic_store_explicit(&fk__loop_arena(intake->loop)->connections_closed, ++intake->closed,
                          memory_order_relaxed);
    if (intake->full)
        fk_timer_start(intake->loop, &intake->retry, 0);
}

static int adopt(fk__intake *intake, const fk__handoff *handoff)
{
    intake->taken++;
    intake->last_taken = fk_loop_now(intake->loop);
    if (handoff->fd >= 0 && handoff->listener < intake->listener_count)
        return fk__socket_adopt(intake->loop, handoff->fd, &intake->adoptions[handoff->listener]);

    count_closed(intake);
    if (handoff->fd < 0)
        return handoff->fd;
    close(handoff->fd);
    return -EPROTO;
}

static void take_batch(void *arg, unsigned events)
{
    (void)events;
    fk__intake *intake = arg;
    size_t capacity = room();
    if (capacity == 0) {
        wait_for_room(intake);
        return;
    }

    fk__handoff batch[FK__HANDOFF_BATCH];
    int count = fk__handoff_receive(intake->queue.fd, batch, capacity);
    if (count == -EPIPE)
        fk__intake_stop(intake);
    for (int i = 0; i < count; i++) {
        int err = adopt(intake, &batch[i]);
        if (err < 0)
            fk_log(FK_LOG_WARN, "cannot adopt a connection: %s", strerror(-err));
    }
}

int fk__intake_open(fk__intake *intake, fk_loop *loop, int queue, const fk_listener *listeners,
                    size_t listener_count)
{
    *intake = (fk__intake){
        .loop = loop,
        .queue = { .ready = take_batch, .arg = intake, .fd = queue },
        .retry = { .run = retry, .arg = intake },
        .adoptions = calloc(listener_count, sizeof(fk__adoption)),
        .listener_count = listener_count,
    };
    if (!intake->adoptions)
        return -ENOMEM;
    for (size_t i = 0; i < listener_count; i++)
        intake->adoptions[i] = (fk__adoption){ .pipeline = listeners[i].pipeline,
                                               .options = listeners[i].socket,
                                               .on_closed = count_closed,
                                               .arg = intake };
    return room() == 0 ? -EMFILE : fk_watch_set(loop, &intake->queue, FK_READABLE);
}

void fk__intake_stop(fk__intake *intake)
{
    intake->full = false;
    fk_watch_set(intake->loop, &intake->queue, 0);
    fk_timer_cancel(intake->loop, &intake->retry);
}

void fk__intake_free(fk__intake *intake)
{
    free(intake->adoptions);
}

bool fk__intake_is_idle(const fk__intake *intake)
{
    return intake->taken == intake->closed && fk__handoff_waiting(intake->queue.fd) == 0;
}
