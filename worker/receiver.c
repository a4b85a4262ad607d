/*
 * Receives connections from the master, and makes a channel for each.
 *
 * The kernel closes a passed descriptor that the receiver has no room for. So a worker that is
 * short of descriptors or memory stops reading its queue, and the master takes the connections
 * back. The master knows how many connections it sent. It reads how many have closed from the
 * arena's header, which gives it the worker's load without any message.
 *
 * A long saved state is mostly unsent output. That is sent straight from the mapping of the state's
 * memfd, so it needs no room in the pool, however many slow clients arrive.
 */
#include "worker/receiver.h"

#include "lib/buffer/block.h"
#include "lib/ipc/envelope.h"
#include "lib/loop/internal.h"
#include "lib/metrics/standard.h"
#include "lib/net/socket.h"
#include "lib/pipeline/attachments.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* Nothing tells a full worker that memory or a file was freed, so it polls. */
#define RETRY_INTERVAL FK_MS(100)

/* Descriptors left free for what handlers open, and for the memfds of a batch of saved states. */
enum { MIN_SPARE = FK__HANDOFF_BATCH, MAX_SPARE = 48, SPARE_SHARE = 16 };

/*
 * When a connection arrives alone, the next ones probably will too. For this many turns the worker
 * then reads just one, and checks only that its socket and memfd fit, which costs less than a
 * batch.
 */
enum { SINGLE_TURNS = FK__HANDOFF_BATCH - 1 };

/* What a connection that has moved may need from the pool, mostly for a request's body. */
enum { RESTORED_MEMORY = 4 << 20 };

/*
 * A process may have about 65,000 mappings, and malloc() needs some. fk_keep() shares what is at
 * least a quarter of a block's stated size, so any field of 32 KiB is shared.
 */
enum { MAX_MAPPINGS = 32 * 1024, MAX_STATED_SIZE = 128 * 1024 };

struct mapping {
    fk__receiver *receiver;
    void *start;
    size_t size;
};

static size_t room_in_descriptors(void)
{
    size_t share = (size_t)getdtablesize() / SPARE_SHARE;
    size_t spare = MIN(MAX(share, MIN_SPARE), MAX_SPARE);
    size_t available = fk__free_descriptors(spare + FK__HANDOFF_BATCH);
    return available > spare ? available - spare : 0;
}

/* How many connections fit. */
static size_t room(const fk__receiver *receiver)
{
    if (fk__accepted_at_limit(receiver->loop))
        return 0;
    fk__accepted_make_room(receiver->loop, 0);
    size_t in_memory = howmany(fk_loop_spare_memory(receiver->loop), RESTORED_MEMORY);
    size_t in_descriptors =
        receiver->single_turns > 0 ? fk__free_descriptors(2) / 2 : room_in_descriptors();
    return MIN(in_memory, in_descriptors);
}

static void wait_for_room(fk__receiver *receiver)
{
    receiver->full = true;
    receiver->single_turns = 0;
    fk_watch_set(receiver->loop, &receiver->queue, 0);
    fk_timer_start(receiver->loop, &receiver->retry, RETRY_INTERVAL);
}

static void count_closed(void *arg)
{
    fk__receiver *receiver = arg;
    atomic_store_explicit(&fk__loop_arena(receiver->loop)->connections_closed, ++receiver->closed,
                          memory_order_relaxed);
    if (receiver->full)
        fk_timer_start(receiver->loop, &receiver->retry, 0);
}

static void count_client_closed(void *receiver)
{
    fk_gauge_add(&fk__standard[FK__CONNECTIONS], -1);
    count_closed(receiver);
}

static int open_channel(const fk__receiver *receiver, const fk__handoff *handoff, fk_bytes state)
{
    const fk__listener_config *config = &receiver->listeners[handoff->listener];
    if (config->received) {
        fk_gauge_add(&fk__standard[FK__CONNECTIONS], 1);
        if (state.len == 0)
            fk_counter_add(&fk__standard[FK__ACCEPTED], 1);
    }
    int err = fk__socket_adopt(receiver->loop, handoff->fd, config, state);
    if (state.len > 0 && config->received && !err)
        fk_counter_add(&fk__standard[FK__MIGRATIONS], 1);
    return err;
}

static bool has_listener(const fk__receiver *receiver, uint32_t index)
{
    return index < receiver->listener_count && receiver->listeners[index].pipeline;
}

static void unmap(void *arg)
{
    const struct mapping *mapping = arg;
    munmap(mapping->start, mapping->size);
    mapping->receiver->mappings--;
    mapping->receiver->mapped_bytes -= mapping->size;
}

/* Passes the hand-off's mapping to a block, which handlers can share. Without one they copy. */
static fk_block *share_mapping(fk__receiver *receiver, fk__handoff *handoff)
{
    if (!fk__handoff_has_file(handoff) || receiver->mappings == MAX_MAPPINGS)
        return NULL;

    struct mapping mapping = { receiver, handoff->state, handoff->state_size };
    fk_block *block = fk__block_borrow(MIN(mapping.size, MAX_STATED_SIZE), sizeof mapping, unmap);
    if (!block)
        return NULL;
    madvise(mapping.start, mapping.size, MADV_DONTDUMP); /* it may have keys */
    memcpy(block->data, &mapping, sizeof mapping);
    handoff->state = NULL;
    receiver->mappings++;
    receiver->mapped_bytes += mapping.size;
    return block;
}

static int restore_channel(fk__receiver *receiver, fk__handoff *handoff, fk_bytes state,
                           fk__attachments *attached)
{
    state.owner = share_mapping(receiver, handoff);
    fk__attachments_use(attached);
    int err = open_channel(receiver, handoff, state);
    fk__attachments_use(NULL);
    fk_drop(&state);
    return err;
}

static int accept_handoff(fk__receiver *receiver, fk__handoff *handoff, fk__attachments *attached)
{
    fk_bytes state = { 0 };
    int err = handoff->fd < 0 ? handoff->fd : fk__handoff_get_state(handoff, &state);
    if (!err && has_listener(receiver, handoff->listener))
        return state.len > 0 ? restore_channel(receiver, handoff, state, attached)
                             : open_channel(receiver, handoff, state);

    count_closed(receiver);
    if (handoff->fd >= 0)
        close(handoff->fd);
    if (err || handoff->listener != FK__NO_LISTENER)
        return err ? err : -EADDRNOTAVAIL;

    if (receiver->on_take_over)
        receiver->on_take_over(receiver->loop, state, receiver->arg);
    else
        fk_log(FK_LOG_WARN, "dropping work that was handed over: there is no on_take_over hook");
    return 0;
}

/* Adopts the connection, or keeps it for later if there is no room for what is in its envelope. */
static void take(fk__receiver *receiver, fk__handoff handoff)
{
    fk__attachments attached; /* an initializer would zero it for every new connection */
    int count = fk__handoff_has_envelope(&handoff) ? fk__envelope_open(&handoff, attached.fds) : 0;
    if (count < 0 && count != -EPROTO) {
        receiver->waiting[receiver->waiting_count++] = handoff;
        return;
    }
    if (count < 0) {
        fk__handoff_close(&handoff);
        handoff.fd = count;
    }

    attached.count = (size_t)MAX(count, 0);
    int err = accept_handoff(receiver, &handoff, &attached);
    if (err == -EPROTO && handoff.state_size > 0)
        fk_log(FK_LOG_WARN, "closing a connection whose saved state does not fit the pipeline");
    else if (err < 0)
        fk_log(FK_LOG_WARN, "cannot adopt a connection: %s", strerror(-err));
    fk__handoff_drop_state(&handoff);
    for (int i = 0; i < count; i++)
        if (attached.fds[i] >= 0)
            fk__socket_reset(attached.fds[i]);
}

static void retry(void *arg)
{
    fk__receiver *receiver = arg;
    size_t count = receiver->waiting_count;

    receiver->waiting_count = 0;
    for (size_t i = 0; i < count; i++)
        take(receiver, receiver->waiting[i]);
    receiver->full = false;
    if (receiver->waiting_count > 0 || room(receiver) == 0 ||
        fk_watch_set(receiver->loop, &receiver->queue, FK_READABLE) < 0)
        wait_for_room(receiver);
}

static void receive_batch(void *arg, unsigned events)
{
    (void)events;
    fk__receiver *receiver = arg;
    size_t capacity = room(receiver);
    if (capacity == 0) {
        wait_for_room(receiver);
        return;
    }

    fk__handoff batch[FK__HANDOFF_BATCH];
    int count = fk__handoff_receive(receiver->queue.fd, batch, capacity);
    if (receiver->single_turns > 0)
        receiver->single_turns--;
    else if (count == 1 && capacity >= FK__HANDOFF_BATCH)
        receiver->single_turns = SINGLE_TURNS;
    if (count == -EPIPE)
        fk__receiver_stop(receiver);
    else if (count < 0 && count != -EAGAIN && count != -EINTR)
        wait_for_room(receiver);
    for (int i = 0; i < count; i++) {
        receiver->received++;
        receiver->last_received = fk_loop_now(receiver->loop);
        take(receiver, batch[i]);
    }
    if (receiver->waiting_count > 0)
        wait_for_room(receiver);
}

static fk__listener_config listener_config_for(fk__receiver *receiver, const fk_listener *listener)
{
    bool metered = !listener->unmetered;
    return (fk__listener_config){ .pipeline = listener->pipeline,
                                  .options = listener->socket,
                                  .received = metered ? &fk__standard[FK__RECEIVED_BYTES] : NULL,
                                  .sent = metered ? &fk__standard[FK__SENT_BYTES] : NULL,
                                  .on_closed = metered ? count_client_closed : count_closed,
                                  .arg = receiver };
}

int fk__receiver_open(fk__receiver *receiver, fk_loop *loop, int queue,
                      const fk_listener *listeners, size_t listener_count)
{
    *receiver = (fk__receiver){
        .loop = loop,
        .queue = { .ready = receive_batch, .arg = receiver, .fd = queue },
        .retry = { .run = retry, .arg = receiver },
        .listeners = calloc(listener_count, sizeof(fk__listener_config)),
        .listener_count = listener_count,
    };
    if (!receiver->listeners)
        return -ENOMEM;
    for (size_t i = 0; i < listener_count; i++)
        receiver->listeners[i] = listener_config_for(receiver, &listeners[i]);
    return room_in_descriptors() == 0 ? -EMFILE : fk_watch_set(loop, &receiver->queue, FK_READABLE);
}

void fk__receiver_stop(fk__receiver *receiver)
{
    receiver->full = false;
    fk_watch_set(receiver->loop, &receiver->queue, 0);
    fk_timer_cancel(receiver->loop, &receiver->retry);
}

void fk__receiver_free(fk__receiver *receiver)
{
    while (receiver->waiting_count > 0)
        fk__handoff_close(&receiver->waiting[--receiver->waiting_count]);
    free(receiver->listeners);
}

bool fk__receiver_is_idle(const fk__receiver *receiver)
{
    return receiver->received == receiver->closed && fk__handoff_waiting(receiver->queue.fd) == 0;
}
