/*
 * Fills and trims a loop's ring. A message is exported at once, and enters the ring when there is
 * room. An update at the end of the turn wakes the readers, and withdraws what all of them have
 * read. Readers do not report their progress, so the update is repeated on a timer until the ring
 * is empty.
 */
#include "lib/share/publisher.h"

#include "shm/ring.h"

#include <poll.h>

/* How long a full ring waits for a stalled reader, and a closing ring for any reader. */
#define STALL_TIMEOUT FK_MS(100)
#define CLOSE_TIMEOUT FK_MS(1500)

/* The ring is also full at 1 / RING_SHARE of the budget. */
enum { RING_SHARE = 8 };

struct fk__published {
    STAILQ_ENTRY(fk__published) link;
    fk__message_exports exports;
    size_t size;
};

static uint64_t head_of(const fk__publisher *publisher)
{
    return fk__ring_head(&publisher->sharing->peers.self);
}

static uint64_t tail_of(const fk__publisher *publisher)
{
    return fk__ring_tail(&publisher->sharing->peers.self);
}

static bool has_room(const fk__publisher *publisher)
{
    return head_of(publisher) - tail_of(publisher) < FK__RING &&
           publisher->ring_bytes <
               FK__LOAD(publisher->sharing->peers.own->header.current_budget) / RING_SHARE;
}

static void push(fk__publisher *publisher)
{
    fk__ring_push(&publisher->sharing->peers, publisher->waiting->exports.header, fk_clock_now());
    publisher->ring_bytes += publisher->waiting->size;
    publisher->waiting = STAILQ_NEXT(publisher->waiting, link);
}

static void free_oldest(fk__publisher *publisher)
{
    struct fk__published *oldest = STAILQ_FIRST(&publisher->entries);

    STAILQ_REMOVE_HEAD(&publisher->entries, link);
    publisher->ring_bytes -= oldest->size;
    fk_free(oldest);
}

static void pop(fk__publisher *publisher)
{
    fk__ring_pop(&publisher->sharing->peers);
    fk__message_withdraw(publisher->sharing->loop, STAILQ_FIRST(&publisher->entries)->exports);
    free_oldest(publisher);
}

/* Pushes waiting messages. If it must, it makes room by dropping those before `drop_before`. */
static void push_waiting(fk__publisher *publisher, uint64_t drop_before)
{
    while (publisher->waiting && (has_room(publisher) || tail_of(publisher) < drop_before))
        (has_room(publisher) ? push : pop)(publisher);
}

static void wake_readers(fk__publisher *publisher)
{
    if (publisher->announced != head_of(publisher))
        fk__sharing_wake_all(publisher->sharing);
    publisher->announced = head_of(publisher);
}

/* A reader is stalled if nothing has moved for STALL_TIMEOUT since it was last woken. */
static void advance(fk__publisher *publisher)
{
    uint64_t announced = publisher->announced, tail = tail_of(publisher);

    fk__sharing_refresh(publisher->sharing);
    fk__ring_needs needs = fk__ring_scan_readers(&publisher->sharing->peers);

    while (tail_of(publisher) < needs.by_any)
        pop(publisher);
    push_waiting(publisher, needs.by_awaited);
    wake_readers(publisher);
    if (publisher->announced != announced || tail_of(publisher) != tail ||
        needs.heartbeats != publisher->heartbeats)
        publisher->last_progress = fk_clock_now();
    else if (publisher->waiting && fk_clock_now() - publisher->last_progress >= STALL_TIMEOUT)
        fk__ring_skip_stalled(&publisher->sharing->peers);
    publisher->heartbeats = needs.heartbeats;
}

static void update(void *arg)
{
    fk__publisher *publisher = arg;
    fk_loop *loop = publisher->sharing->loop;
    bool waited = publisher->waiting;

    advance(publisher);
    if (waited && !publisher->waiting)
        fk_task_queue(loop, publisher->on_room);
    if (!STAILQ_EMPTY(&publisher->entries))
        fk_timer_start(loop, &publisher->update_again,
                       publisher->waiting ? FK_MS(1) : FK__SHARING_RETRY);
}

void fk__publisher_update_later(fk__publisher *publisher)
{
    if (!STAILQ_EMPTY(&publisher->entries))
        fk_task_queue_tail(publisher->sharing->loop, &publisher->update);
}

void fk__publisher_init(fk__publisher *publisher, fk__sharing *sharing, fk_task *on_room)
{
    *publisher = (fk__publisher){ .sharing = sharing,
                                  .update = { .run = update, .arg = publisher },
                                  .update_again = { .run = update, .arg = publisher },
                                  .on_room = on_room };
    STAILQ_INIT(&publisher->entries);
}

int fk__publisher_add(fk__publisher *publisher, fk_topic_message message)
{
    struct fk__published *entry = fk_alloc(sizeof *entry);
    int err = entry ? fk__message_export(publisher->sharing->loop, publisher->count, message,
                                         &entry->exports)
                    : -ENOMEM;
    if (err) {
        fk_free(entry);
        return err;
    }

    entry->size = message.topic.len + message.bytes.len;
    STAILQ_INSERT_TAIL(&publisher->entries, entry, link);
    publisher->count++;
    if (!publisher->waiting) {
        publisher->waiting = entry;
        push_waiting(publisher, 0);
    }
    fk__publisher_update_later(publisher);
    return 0;
}

/* Unread messages stay exported, for a reader that has this arena mapped. */
void fk__publisher_close(fk__publisher *publisher)
{
    fk_time deadline = fk_clock_now() + CLOSE_TIMEOUT;

    for (advance(publisher); !STAILQ_EMPTY(&publisher->entries) && fk_clock_now() < deadline;
         advance(publisher))
        poll(NULL, 0, 1);
    push_waiting(publisher, UINT64_MAX);
    wake_readers(publisher);
    while (!STAILQ_EMPTY(&publisher->entries))
        free_oldest(publisher);
    fk_task_cancel(&publisher->update);
    fk_timer_cancel(publisher->sharing->loop, &publisher->update_again);
}
