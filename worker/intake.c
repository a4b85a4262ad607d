/* Taking connections from the master, and counting them out again. */
#include "worker/intake.h"

#include "lib/ipc/handoff.h"
#include "lib/loop/arena.h"
#include "lib/metrics/standard.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Descriptors that are not connections close unseen, and so is memory freed. */
#define RETRY_INTERVAL FK_MS(100)

/* Left for what handlers and their threads open, and for the files of a batch's saved states. */
enum { FEWEST_SPARE = FK__HANDOFF_BATCH, MOST_SPARE = 48, SPARE_SHARE = 16 };

static size_t room_in_descriptors(void)
{
    size_t share = (size_t)getdtablesize() / SPARE_SHARE;
    size_t spare = MIN(MAX(share, FEWEST_SPARE), MOST_SPARE);
    size_t available = fk__free_descriptors(spare + FK__HANDOFF_BATCH);
    return available > spare ? available - spare : 0;
}

/* Any connection may bring output along. */
static size_t room(const fk__intake *intake)
{
    fk__socket_make_room(intake->loop, 0);
    size_t in_memory = howmany(fk_loop_spare_memory(intake->loop), FK__MAX_CARRIED_OUTPUT);
    size_t in_descriptors = room_in_descriptors();
    return MIN(in_memory, in_descriptors);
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
    if (room(intake) == 0 || fk_watch_set(intake->loop, &intake->queue, FK_READABLE) < 0)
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

static void count_client_closed(void *intake)
{
    fk_gauge_add(&fk__standard[FK__CONNECTIONS], -1);
    count_closed(intake);
}

static int serve(const fk__intake *intake, const fk__handoff *handoff, fk_bytes state)
{
    const fk__listener_config *listener_config = &intake->adoptions[handoff->listener];
    if (listener_config->received) {
        fk_gauge_add(&fk__standard[FK__CONNECTIONS], 1);
        fk_counter_add(&fk__standard[state.len > 0 ? FK__MIGRATIONS : FK__ACCEPTED], 1);
    }
    return fk__socket_adopt(intake->loop, handoff->fd, listener_config, state);
}

static bool has_listener(const fk__intake *intake, uint32_t index)
{
    return index < intake->listener_count && intake->adoptions[index].pipeline;
}

static int adopt(fk__intake *intake, fk__handoff *handoff)
{
    intake->taken++;
    intake->last_taken = fk_loop_now(intake->loop);

    fk_bytes state = { 0 };
    int err = handoff->fd < 0 ? handoff->fd : fk__handoff_get_state(handoff, &state);
    if (!err && has_listener(intake, handoff->listener))
        return serve(intake, handoff, state);

    count_closed(intake);
    if (handoff->fd >= 0)
        close(handoff->fd);
    if (err || handoff->listener != FK__NO_LISTENER || !intake->on_take_over)
        return err ? err : -EADDRNOTAVAIL;
    intake->on_take_over(intake->loop, state, intake->arg);
    return 0;
}

static void take_batch(void *arg, unsigned events)
{
    (void)events;
    fk__intake *intake = arg;
    size_t capacity = room(intake);
    if (capacity == 0) {
        wait_for_room(intake);
        return;
    }

    fk__handoff batch[FK__HANDOFF_BATCH];
    int count = fk__handoff_receive(intake->queue.fd, batch, capacity);
    if (count == -EPIPE)
        fk__intake_stop(intake);
    else if (count < 0 && count != -EAGAIN && count != -EINTR)
        wait_for_room(intake);
    for (int i = 0; i < count; i++) {
        int err = adopt(intake, &batch[i]);
        if (err == -EPROTO && batch[i].state_size > 0)
            fk_log(FK_LOG_WARN, "closing a connection whose saved state does not fit the pipeline");
        else if (err < 0)
            fk_log(FK_LOG_WARN, "cannot adopt a connection: %s", strerror(-err));
        fk__handoff_drop_state(&batch[i]);
    }
}

static fk__listener_config listener_config_for(fk__intake *intake, const fk_listener *listener)
{
    bool metered = !listener->unmetered;
    return (fk__listener_config){ .pipeline = listener->pipeline,
                                  .options = listener->socket,
                                  .received = metered ? &fk__standard[FK__RECEIVED_BYTES] : NULL,
                                  .sent = metered ? &fk__standard[FK__SENT_BYTES] : NULL,
                                  .on_closed = metered ? count_client_closed : count_closed,
                                  .arg = intake };
}

int fk__intake_open(fk__intake *intake, fk_loop *loop, int queue, const fk_listener *listeners,
                    size_t listener_count)
{
    *intake = (fk__intake){
        .loop = loop,
        .queue = { .ready = take_batch, .arg = intake, .fd = queue },
        .retry = { .run = retry, .arg = intake },
        .adoptions = calloc(listener_count, sizeof(fk__listener_config)),
        .listener_count = listener_count,
    };
    if (!intake->adoptions)
        return -ENOMEM;
    for (size_t i = 0; i < listener_count; i++)
        intake->adoptions[i] = listener_config_for(intake, &listeners[i]);
    return room_in_descriptors() == 0 ? -EMFILE : fk_watch_set(loop, &intake->queue, FK_READABLE);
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
