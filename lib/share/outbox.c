/* Filling the ring, trimming it, and pushing back. */
#include "lib/share/outbox.h"

#include "shm/ring.h"

#include <poll.h>

/* How long a full ring waits for a listener that does not move, and a closing one for any. */
#define PATIENCE FK_MS(100)
#define CLOSING_PATIENCE FK_MS(1500)

/* The ring is also full at 1 / RING_SHARE of the budget. */
enum { RING_SHARE = 8 };

struct fk__posting {
    STAILQ_ENTRY(fk__posting) link;
    fk__parcel parcel;
    size_t size;
};

static uint64_t head_of(const fk__outbox *outbox)
{
    return fk__ring_head(&outbox->sharing->peers.self);
}

static uint64_t tail_of(const fk__outbox *outbox)
{
    return fk__ring_tail(&outbox->sharing->peers.self);
}

static bool has_room(const fk__outbox *outbox)
{
    return head_of(outbox) - tail_of(outbox) < FK__RING &&
           outbox->ring_bytes <
               FK__LOAD(outbox->sharing->peers.own->header.current_budget) / RING_SHARE;
}

static void push(fk__outbox *outbox)
{
    fk__ring_push(&outbox->sharing->peers, outbox->waiting->parcel.envelope, fk_clock_now());
    outbox->ring_bytes += outbox->waiting->size;
    outbox->waiting = STAILQ_NEXT(outbox->waiting, link);
}

static void free_oldest(fk__outbox *outbox)
{
    struct fk__posting *oldest = STAILQ_FIRST(&outbox->postings);

    STAILQ_REMOVE_HEAD(&outbox->postings, link);
    outbox->ring_bytes -= oldest->size;
    fk_free(oldest);
}

static void pop(fk__outbox *outbox)
{
    fk__ring_pop(&outbox->sharing->peers);
    fk__parcel_withdraw(outbox->sharing->loop, STAILQ_FIRST(&outbox->postings)->parcel);
    free_oldest(outbox);
}

/* Makes room only as it is needed, from the messages before `expendable`. */
static void push_waiting(fk__outbox *outbox, uint64_t expendable)
{
    while (outbox->waiting && (has_room(outbox) || tail_of(outbox) < expendable))
        (has_room(outbox) ? push : pop)(outbox);
}

static void ring_wakeup(fk__outbox *outbox)
{
    if (outbox->rung != head_of(outbox))
        fk__sharing_ring_wakeup(outbox->sharing);
    outbox->rung = head_of(outbox);
}

/* Patience counts from when the listeners were last told of a message, or seen at work. */
static void advance(fk__outbox *outbox)
{
    uint64_t rung = outbox->rung, tail = tail_of(outbox);

    fk__sharing_refresh(outbox->sharing);
    fk__ring_needs needs = fk__ring_survey(&outbox->sharing->peers);

    while (tail_of(outbox) < needs.by_any)
        pop(outbox);
    push_waiting(outbox, needs.by_awaited);
    ring_wakeup(outbox);
    if (outbox->rung != rung || tail_of(outbox) != tail || needs.pulses != outbox->pulses)
        outbox->last_progress = fk_clock_now();
    else if (outbox->waiting && fk_clock_now() - outbox->last_progress >= PATIENCE)
        fk__ring_leave_out(&outbox->sharing->peers);
    outbox->pulses = needs.pulses;
}

static void settle(void *arg)
{
    fk__outbox *outbox = arg;
    fk_loop *loop = outbox->sharing->loop;
    bool waited = outbox->waiting;

    advance(outbox);
    if (waited && !outbox->waiting)
        fk_task_queue(loop, outbox->on_room);
    if (!STAILQ_EMPTY(&outbox->postings))
        fk_timer_start(loop, &outbox->settle_again, outbox->waiting ? FK_MS(1) : FK__SHARING_RETRY);
}

void fk__outbox_settle_later(fk__outbox *outbox)
{
    if (!STAILQ_EMPTY(&outbox->postings))
        fk_task_queue_tail(outbox->sharing->loop, &outbox->settle);
}

void fk__outbox_init(fk__outbox *outbox, fk__sharing *sharing, fk_task *on_room)
{
    *outbox = (fk__outbox){ .sharing = sharing,
                            .settle = { .run = settle, .arg = outbox },
                            .settle_again = { .run = settle, .arg = outbox },
                            .on_room = on_room };
    STAILQ_INIT(&outbox->postings);
}

int fk__outbox_add(fk__outbox *outbox, fk_topic_message message)
{
    struct fk__posting *posting = fk_alloc(sizeof *posting);
    int err =
        posting ? fk__parcel_export(outbox->sharing->loop, outbox->count, message, &posting->parcel)
                : -ENOMEM;
    if (err) {
        fk_free(posting);
        return err;
    }

    posting->size = message.topic.len + message.bytes.len;
    STAILQ_INSERT_TAIL(&outbox->postings, posting, link);
    outbox->count++;
    if (!outbox->waiting) {
        outbox->waiting = posting;
        push_waiting(outbox, 0);
    }
    fk__outbox_settle_later(outbox);
    return 0;
}

/* What is still unread stays exported, for a listener that has this arena mapped. */
void fk__outbox_close(fk__outbox *outbox)
{
    fk_time deadline = fk_clock_now() + CLOSING_PATIENCE;

    for (advance(outbox); !STAILQ_EMPTY(&outbox->postings) && fk_clock_now() < deadline;
         advance(outbox))
        poll(NULL, 0, 1);
    push_waiting(outbox, UINT64_MAX);
    ring_wakeup(outbox);
    while (!STAILQ_EMPTY(&outbox->postings))
        free_oldest(outbox);
    fk_task_cancel(&outbox->settle);
    fk_timer_cancel(outbox->sharing->loop, &outbox->settle_again);
}
