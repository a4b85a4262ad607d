/* One letter is open at a time, and a publisher's `next` moves once every member has had it. */
#include "lib/share/feed.h"

#include "shm/ring.h"

#include <fyke/log.h>
#include <fyke/socket.h>

/* A slice is about 2,000 sockets to send to, 65,000 short writes or 32 MiB. */
enum { SLICE = 1 << 16, SEND_EFFORT = 32, LETTER_EFFORT = 8, BYTES_PER_EFFORT = 512 };

/* Under a budget below the socket's cap, the slowest must go before others find no memory. */
static bool is_a_burden(const fk_ctx *ctx)
{
    return !fk_is_writable(ctx) && fk_queued_output(ctx) > fk_loop_spare_memory(fk_loop_of(ctx));
}

static void hand_over(fk__feed *feed, fk__subscriber *subscriber, const fk__letter *letter)
{
    fk_ctx *ctx = subscriber->ctx;
    const fk_topic_options *options = fk_config(ctx);

    feed->effort += letter->message.bytes.len / BYTES_PER_EFFORT +
                    (subscriber->last_slice == feed->slices ? 0 : SEND_EFFORT);
    subscriber->last_slice = feed->slices;
    if (!fk_is_open(ctx))
        return;
    if (is_a_burden(ctx))
        fk_fail(ctx, -ENOBUFS);
    else if (letter->lost)
        fk_fire_error(ctx, FK_TOPIC_GAP);
    else if (options && options->as_events)
        fk_fire_event(ctx, FK_MSG(fk_topic_message, &letter->message));
    else
        fk_write_bytes(ctx, letter->message.bytes);

    /* Or one slice could take a member that reads fast enough past its cap. */
    if (fk_is_open(ctx) && !fk_is_writable(ctx))
        fk_flush(ctx);
}

static void drop_position(fk__subscriber *subscriber)
{
    fk_free(subscriber->position);
    subscriber->position = NULL;
}

static bool is_due(const fk__feed *feed, const fk__membership *membership)
{
    fk__subscriber *subscriber = membership->subscriber;

    if (subscriber->arriving || (!feed->letter.lost && feed->letter.time < membership->since))
        return false;
    subscriber->last_letter = feed->letters;
    if (subscriber->position && !fk__position_is_ahead(subscriber->position, &feed->sharing->peers))
        drop_position(subscriber);
    return !subscriber->position || !fk__position_is_past(subscriber->position, &feed->letter);
}

static void serve_next_member(fk__feed *feed)
{
    const fk__membership *membership = feed->groups.cursor;

    feed->groups.cursor = LIST_NEXT(membership, in_group);
    feed->effort++;
    if (is_due(feed, membership))
        hand_over(feed, membership->subscriber, &feed->letter);
}

/* What `forgotten` should be. It is less if a worker published and died before it was met. */
static uint64_t count_unlisted(const fk__feed *feed)
{
    uint64_t count = feed->sharing->notice.ended;

    FK__EACH_PEER (peer, &feed->sharing->peers)
        count -= peer->dead ? fk__ring_head(peer) : 0;
    return count;
}

static int open_letter(fk__feed *feed, fk_time horizon)
{
    fk__letter *letter = &feed->letter;
    uint64_t unlisted = count_unlisted(feed);
    *letter = (fk__letter){ .lost = true, .until = unlisted };

    int err = unlisted > feed->forgotten ? 0 : fk__letter_open_next(feed->sharing, horizon, letter);
    fk__group *group =
        err || letter->lost ? NULL : fk__groups_find(&feed->groups, letter->message.topic);
    if (group)
        err = fk__letter_load(feed->sharing, letter);
    if (err) {
        fk__letter_close(letter);
        return err;
    }

    if (letter->lost)
        group = &feed->groups.everyone;
    feed->groups.cursor = group ? LIST_FIRST(&group->members) : NULL;
    if (letter->lost && feed->groups.cursor)
        fk_log(FK_LOG_WARN, "this worker fell behind, and its topics' members missed messages");
    feed->is_open = true;
    feed->letters++;
    feed->effort += LETTER_EFFORT;
    return 0;
}

static void close_letter(fk__feed *feed)
{
    *(feed->letter.from ? &feed->letter.from->next : &feed->forgotten) = feed->letter.until;
    fk__letter_close(&feed->letter);
    feed->is_open = false;
}

static void replay(fk__feed *feed, fk__subscriber *subscriber, fk__letter *letter)
{
    const fk__membership *membership =
        letter->lost ? NULL : fk__memberships_find(&subscriber->memberships, letter->message.topic);
    bool due = membership && letter->time >= membership->since;

    if (due && fk__letter_load(feed->sharing, letter) < 0)
        letter->lost = true;
    letter->from->replayed = letter->until;
    feed->effort += LETTER_EFFORT;
    if (due || letter->lost)
        hand_over(feed, subscriber, letter);
    fk__letter_close(letter);
}

static void end_arrival(fk__feed *feed, fk__subscriber *subscriber)
{
    fk__peer *origin = fk__peers_find(&feed->sharing->peers, subscriber->position->origin);

    if (origin)
        origin->adopted++;
    TAILQ_REMOVE(&feed->arrivals, subscriber, arrival);
    subscriber->arriving = false;
}

/* Gives it what this worker delivered before it came. The origin hears of that after the slice. */
static void catch_up(fk__feed *feed, fk__subscriber *subscriber)
{
    static const fk__letter gap = { .lost = true };
    fk__letter letter;
    int err = 0;

    end_arrival(feed, subscriber);
    if (!fk__position_rewind(subscriber->position, &feed->sharing->peers, feed->forgotten))
        hand_over(feed, subscriber, &gap);
    while (subscriber->memberships.first &&
           (err = fk__letter_open_replayed(feed->sharing, &letter)) == 0)
        replay(feed, subscriber, &letter);
    if (err == -ENOMEM)
        hand_over(feed, subscriber, &gap);
}

/* Returns 0, -ENOENT if there is nothing to do, or -ENOMEM. */
static int take_step(fk__feed *feed, fk_time horizon)
{
    if (feed->groups.cursor)
        serve_next_member(feed);
    else if (feed->is_open)
        close_letter(feed);
    else if (!TAILQ_EMPTY(&feed->arrivals))
        catch_up(feed, TAILQ_FIRST(&feed->arrivals));
    else
        return open_letter(feed, horizon);
    return 0;
}

static void forget_the_finished(fk__feed *feed)
{
    fk__peer *peer, *next;

    if (feed->is_open && !feed->letter.from) /* closing that letter sets `forgotten` */
        return;
    TAILQ_FOREACH_SAFE (peer, &feed->sharing->peers.list, link, next) {
        if (peer->dead && peer->next >= fk__ring_head(peer)) {
            feed->forgotten += fk__ring_head(peer);
            fk__exports_forget(&feed->sharing->exports, peer);
        }
    }
}

static void pump(void *arg)
{
    fk__feed *feed = arg;
    fk_time horizon = fk_clock_now();
    int err = fk__sharing_refresh(feed->sharing);

    feed->slices++;
    for (feed->effort = 0; !err && feed->effort < SLICE;)
        err = take_step(feed, horizon);
    if (!err) /* the slice ran out before the work did */
        fk__ring_pulse(&feed->sharing->peers);
    forget_the_finished(feed);
    fk__transit_announce(&feed->transit);
    fk__outbox_settle_later(feed->outbox);
    if (err != -ENOENT)
        fk_timer_start(feed->sharing->loop, &feed->pump, err ? FK__SHARING_RETRY : 0);
}

void fk__feed_init(fk__feed *feed, fk__sharing *sharing, fk__outbox *outbox)
{
    *feed =
        (fk__feed){ .sharing = sharing, .outbox = outbox, .pump = { .run = pump, .arg = feed } };
    TAILQ_INIT(&feed->arrivals);
    fk__transit_init(&feed->transit, sharing);
}

void fk__feed_close(fk__feed *feed)
{
    fk__letter_close(&feed->letter);
    fk__transit_close(&feed->transit);
    fk_timer_cancel(feed->sharing->loop, &feed->pump);
    fk__ring_listen(&feed->sharing->peers, false);
    feed->sharing->reader = NULL;
}

int fk__feed_listen(fk__feed *feed)
{
    fk__sharing *sharing = feed->sharing;
    if (sharing->reader)
        return 0;
    if (fk__peers_back_shared_header(&sharing->peers, 0) < 0)
        return -ENOMEM;

    fk__ring_listen(&sharing->peers, true);
    int err = fk__sharing_refresh(sharing);
    if (err) {
        fk__ring_listen(&sharing->peers, false);
        return err;
    }
    FK__EACH_PEER (peer, &sharing->peers)
        peer->next = fk__ring_head(peer);
    feed->forgotten = sharing->notice.ended;
    sharing->reader = &feed->pump;
    fk__transit_announce(&feed->transit);
    return 0;
}

int fk__feed_save(fk__feed *feed, const fk__subscriber *subscriber, fk_buf *state)
{
    int err = subscriber->arriving ? -EAGAIN : fk__transit_hold(&feed->transit);
    bool had_letter = feed->is_open && subscriber->last_letter == feed->letters;

    if (!err)
        fk__position_save(feed->sharing, feed->forgotten, subscriber->position,
                          had_letter ? &feed->letter : NULL, state);
    return err;
}

int fk__feed_restore(fk__feed *feed, fk__subscriber *subscriber, fk_saved *saved)
{
    int err = fk__position_restore(saved, &subscriber->position);
    if (err)
        return err;

    if (feed->sharing->peer_table < 0) { /* the position is of another loop's ring */
        drop_position(subscriber);
        return 0;
    }
    subscriber->arriving = true;
    TAILQ_INSERT_TAIL(&feed->arrivals, subscriber, arrival);
    fk_timer_start(feed->sharing->loop, &feed->pump, 0);
    return 0;
}

void fk__feed_remove(fk__feed *feed, fk__subscriber *subscriber)
{
    fk__memberships *memberships = &subscriber->memberships;

    if (memberships->first && fk_has_moved(subscriber->ctx))
        feed->transit.count++;
    if (subscriber->arriving)
        end_arrival(feed, subscriber);
    drop_position(subscriber);
    while (memberships->first)
        fk__groups_leave(&feed->groups, memberships, memberships->first->group->name);
}
