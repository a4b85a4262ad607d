#include "worker/gateway/redis/handover.h"

#include <fyke/migration.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Redis cuts a subscriber that is 32 MiB behind, and several old workers may reply at once. */
enum { MAX_HELD = 8 * 1024 * 1024, SECRET_SIZE = 16, NUMBER_SIZE = sizeof(uint64_t) };

/* In a reply, for a ticket whose messages are not all there. */
#define NO_POSITION UINT64_MAX

/* Messages in their order, each once however many streams it is for. */
struct backlog {
    fk_buf entries;
    uint64_t last; /* the number of the last message that was offered */
};

/* Returns false if the message does not fit. */
static bool backlog_add(struct backlog *backlog, const struct message *message)
{
    fk_buf *entries = &backlog->entries;
    size_t len = fk_buf_len(entries);

    if (backlog->last == message->number)
        return true;
    if (len + message->pattern.len + message->channel.len + message->payload.len > MAX_HELD)
        return false;
    fk_save_number(entries, message->by_pattern);
    fk_save_bytes(entries, message->pattern);
    fk_save_bytes(entries, message->channel);
    fk_save_bytes(entries, message->payload);
    if (entries->failed) {
        fk_buf_truncate(entries, len);
        return false;
    }
    backlog->last = message->number;
    return true;
}

static bool subscribe_to_new_channel(struct subscriber *subscriber,
                                     struct subscription *subscription)
{
    char channel[sizeof PRIVATE_CHANNEL + 32];
    uint64_t unique[2];

    arc4random_buf(unique, sizeof unique);
    snprintf(channel, sizeof channel, PRIVATE_CHANNEL "%016" PRIx64 "%016" PRIx64, unique[0],
             unique[1]);
    return subscriber_add(subscriber, subscription, fk_text(channel), false);
}

/* Opens a marker or a reply. */
static bool has_secret(fk_saved *payload, const char secret[SECRET_SIZE])
{
    return fk_equal(fk_restore_bytes(payload), fk_view(secret, SECRET_SIZE));
}

/* The old worker. A position counts the bytes that the journal had taken until then. */

struct ticket {
    TAILQ_ENTRY(ticket) in_journal;
    struct journal *journal;
    enum ticket_state state;
    uint64_t number;
    uint64_t position;
    fk_task *wake;
    fk_timer expiry;
};

struct journal {
    struct subscription markers;
    struct subscriber *subscriber;
    TAILQ_HEAD(, ticket) tickets; /* those that are pending or valid, in order of position */
    size_t users;                 /* all its tickets */
    uint64_t issued;
    bool is_confirmed;
    char secret[SECRET_SIZE];
    uint64_t start; /* the position of the backlog's first byte */
    struct backlog backlog;
};

static uint64_t end_of(const struct journal *journal)
{
    return journal->start + fk_buf_len(&journal->backlog.entries);
}

static void forget_before(struct journal *journal, uint64_t position)
{
    if (position <= journal->start)
        return;
    fk_buf_consume(&journal->backlog.entries, position - journal->start);
    journal->start = position;
}

static void trim(struct journal *journal)
{
    const struct ticket *first = TAILQ_FIRST(&journal->tickets);

    forget_before(journal, first ? first->position : end_of(journal));
}

static void renew(struct ticket *ticket)
{
    const struct backend *backend = ticket->journal->subscriber->backend;

    fk_timer_start(backend->loop, &ticket->expiry, backend->options.timeout);
}

static bool is_listed(const struct ticket *ticket)
{
    return ticket->state == TICKET_PENDING || ticket->state == TICKET_VALID;
}

/* A refusal stands until it expires, so that the stream moves and does not ask again. */
static void retire(void *arg)
{
    struct ticket *ticket = arg;

    if (is_listed(ticket))
        TAILQ_REMOVE(&ticket->journal->tickets, ticket, in_journal);
    ticket->state = ticket->state == TICKET_PENDING ? TICKET_REFUSED : TICKET_DONE;
    if (ticket->state == TICKET_REFUSED)
        renew(ticket);
    fk_task_queue(ticket->journal->subscriber->backend->loop, ticket->wake);
}

/* Its link has failed. Later tickets get another journal. */
static void abandon_journal(struct journal *journal)
{
    if (journal->subscriber->journal == journal)
        journal->subscriber->journal = NULL;
    while (!TAILQ_EMPTY(&journal->tickets))
        retire(TAILQ_FIRST(&journal->tickets));
}

static void on_journal_confirmed(struct subscription *markers)
{
    struct journal *journal = markers->arg;
    struct ticket *ticket;

    if (journal->is_confirmed)
        abandon_journal(journal);
    journal->is_confirmed = true;
    TAILQ_FOREACH (ticket, &journal->tickets, in_journal)
        ticket->state = TICKET_VALID;
}

static void on_journal_failed(struct subscription *markers, const struct error *why)
{
    (void)why;
    abandon_journal(markers->arg);
}

/* Returns its position. Tickets are claimed nearly in order, so the search is short. */
static uint64_t redeem(struct journal *journal, uint64_t number)
{
    struct ticket *ticket;

    TAILQ_FOREACH (ticket, &journal->tickets, in_journal) {
        if (ticket->number == number) {
            retire(ticket);
            return ticket->position >= journal->start ? ticket->position : NO_POSITION;
        }
    }
    return NO_POSITION;
}

/*
 * A marker is the secret, the channel for the reply, and the tickets' numbers. The reply is the
 * secret, the position of each ticket, the least of those, and the journal from there on.
 */
static void answer_marker(struct subscription *markers, struct message *message)
{
    struct journal *journal = markers->arg;
    fk_saved marker = { .rest = message->payload };
    uint64_t least = end_of(journal);
    fk_buf reply = { 0 };

    if (!has_secret(&marker, journal->secret))
        return;

    fk_bytes channel = fk_restore_bytes(&marker);
    size_t count = marker.rest.len / NUMBER_SIZE;
    fk_save_bytes(&reply, fk_view(journal->secret, SECRET_SIZE));
    fk_save_number(&reply, count * NUMBER_SIZE);
    for (size_t i = 0; i < count; i++) {
        uint64_t position = redeem(journal, fk_restore_number(&marker));
        fk_save_number(&reply, position);
        least = position < least ? position : least;
    }
    fk_save_number(&reply, least);
    fk_buf_put(&reply, fk_skip(fk_buf_bytes(&journal->backlog.entries), least - journal->start));
    if (!reply.failed)
        subscriber_publish(journal->subscriber, channel, fk_buf_bytes(&reply));
    fk_buf_clear(&reply);
    trim(journal);
}

static const struct subscription_callbacks journal_callbacks = { .on_confirmed =
                                                                     on_journal_confirmed,
                                                                 .on_failed = on_journal_failed,
                                                                 .on_message = answer_marker };

static struct journal *journal_of(struct subscriber *subscriber)
{
    if (subscriber->journal)
        return subscriber->journal;

    struct journal *journal = fk_alloc(sizeof *journal);
    if (!journal)
        return NULL;
    *journal = (struct journal){ .markers = { .callbacks = &journal_callbacks, .arg = journal },
                                 .subscriber = subscriber };
    TAILQ_INIT(&journal->tickets);
    arc4random_buf(journal->secret, SECRET_SIZE);
    if (subscribe_to_new_channel(subscriber, &journal->markers))
        subscriber->journal = journal;
    else
        fk_free(journal);
    return subscriber->journal;
}

struct ticket *ticket_new(struct subscriber *subscriber, fk_task *wake)
{
    struct ticket *ticket = fk_alloc(sizeof *ticket);
    struct journal *journal = ticket ? journal_of(subscriber) : NULL;

    if (!journal) {
        fk_free(ticket);
        return NULL;
    }
    *ticket = (struct ticket){
        .journal = journal,
        .state = journal->is_confirmed ? TICKET_VALID : TICKET_PENDING,
        .number = ++journal->issued,
        .position = end_of(journal),
        .wake = wake,
        .expiry = { .run = retire, .arg = ticket },
    };
    TAILQ_INSERT_TAIL(&journal->tickets, ticket, in_journal);
    journal->users++;
    fk_loop_hold(subscriber->backend->loop);
    renew(ticket);
    return ticket;
}

enum ticket_state ticket_state(const struct ticket *ticket)
{
    return ticket->state;
}

void ticket_save(struct ticket *ticket, fk_buf *out)
{
    struct journal *journal = ticket->journal;

    ticket->position = end_of(journal);
    TAILQ_REMOVE(&journal->tickets, ticket, in_journal);
    TAILQ_INSERT_TAIL(&journal->tickets, ticket, in_journal);
    renew(ticket);

    fk_save_bytes(out, subscription_name(&journal->markers));
    fk_save_bytes(out, fk_view(journal->secret, SECRET_SIZE));
    fk_save_bytes(out, fk_text(journal->subscriber->address));
    fk_save_bytes(out, fk_text(journal->subscriber->run_id));
    fk_save_number(out, ticket->number);
}

/* When the journal is full, the streams that left first lose their places. */
void ticket_record(struct ticket *ticket, const struct message *message)
{
    struct journal *journal = ticket->journal;
    const struct ticket *oldest = TAILQ_FIRST(&journal->tickets);

    if (ticket->state != TICKET_VALID || ticket->position < journal->start)
        return;
    for (; oldest; oldest = TAILQ_NEXT(oldest, in_journal)) {
        forget_before(journal, oldest->position);
        if (backlog_add(&journal->backlog, message))
            return;
    }
    forget_before(journal, end_of(journal));
    journal->start++; /* past every ticket */
}

void ticket_free(struct ticket *ticket)
{
    if (!ticket)
        return;

    struct journal *journal = ticket->journal;
    fk_loop *loop = journal->subscriber->backend->loop;
    if (is_listed(ticket))
        TAILQ_REMOVE(&journal->tickets, ticket, in_journal);
    fk_timer_cancel(loop, &ticket->expiry);
    fk_free(ticket);
    fk_loop_release(loop);
    trim(journal);
    if (--journal->users > 0)
        return;
    abandon_journal(journal);
    subscription_remove(&journal->markers);
    fk_buf_clear(&journal->backlog.entries);
    fk_free(journal);
}

/* The new worker. It has one marker under way for each journal, and later claims wait their turn.
 */

enum claim_state { CLAIM_UNSTARTED, CLAIM_WAITING, CLAIM_IN_MARKER, CLAIM_DONE };

struct claim {
    TAILQ_ENTRY(claim) in_pickup;
    struct pickup *pickup;
    enum claim_state state;
    uint64_t number;
    size_t index;      /* in the marker */
    uint64_t position; /* of its first message, during a replay */
    fk_task *wake;
    claim_gap_fn *on_gap;
    void *arg;
    fk_timer expiry;
};

enum pickup_state { PICKUP_IDLE, PICKUP_AWAITING_MARKER, PICKUP_AWAITING_REPLY, PICKUP_FAILED };

/* The claims on one journal. */
struct pickup {
    LIST_ENTRY(pickup) in_subscriber;
    struct subscriber *subscriber;
    struct subscription markers, replies;
    TAILQ_HEAD(, claim) claims;
    enum pickup_state state;
    fk_task advance;
    char secret[SECRET_SIZE];
    char address[ADDRESS_SIZE], run_id[RUN_ID_SIZE]; /* where the old worker listens */
    struct backlog later;                            /* what has come after the marker */
    bool has_overflowed;
};

static fk_loop *loop_of(const struct pickup *pickup)
{
    return pickup->subscriber->backend->loop;
}

static void conclude(struct claim *claim)
{
    claim->state = CLAIM_DONE;
    fk_task_queue(loop_of(claim->pickup), claim->wake);
}

static void give_up(void *arg)
{
    struct claim *claim = arg;

    if (claim->state == CLAIM_DONE)
        return;
    conclude(claim);
    claim->on_gap(claim->arg);
}

static void fail(struct pickup *pickup)
{
    struct claim *claim;

    pickup->state = PICKUP_FAILED;
    TAILQ_FOREACH (claim, &pickup->claims, in_pickup)
        give_up(claim);
}

/* Another node, or a replica, would pass the marker on too, but at another place in its order. */
static bool is_at_same_server(const struct pickup *pickup)
{
    const struct subscriber *subscriber = pickup->subscriber;

    if (pickup->run_id[0] && subscriber->run_id[0])
        return strcmp(pickup->run_id, subscriber->run_id) == 0;
    return strcmp(pickup->address, subscriber->address) == 0;
}

static void send_marker(void *arg)
{
    struct pickup *pickup = arg;
    struct claim *claim;
    fk_buf marker = { 0 };
    size_t count = 0;

    if (pickup->state != PICKUP_IDLE || !subscription_is_confirmed(&pickup->markers) ||
        !subscription_is_confirmed(&pickup->replies))
        return;
    if (!is_at_same_server(pickup)) {
        fail(pickup);
        return;
    }
    fk_save_bytes(&marker, fk_view(pickup->secret, SECRET_SIZE));
    fk_save_bytes(&marker, subscription_name(&pickup->replies));
    TAILQ_FOREACH (claim, &pickup->claims, in_pickup) {
        if (claim->state != CLAIM_WAITING)
            continue;
        claim->state = CLAIM_IN_MARKER;
        claim->index = count++;
        fk_save_number(&marker, claim->number);
    }
    if (marker.failed) {
        fail(pickup);
    } else if (count > 0) {
        pickup->state = PICKUP_AWAITING_MARKER;
        subscriber_publish(pickup->subscriber, subscription_name(&pickup->markers),
                           fk_buf_bytes(&marker));
    }
    fk_buf_clear(&marker);
}

/* `position` is that of the first entry. */
static void replay(struct pickup *pickup, fk_bytes entries, uint64_t position)
{
    fk_saved saved = { .rest = entries };

    while (saved.rest.len) {
        struct message message = { .replay = pickup,
                                   .number = position + (entries.len - saved.rest.len) };
        message.by_pattern = fk_restore_number(&saved);
        message.pattern = fk_restore_bytes(&saved);
        message.channel = fk_restore_bytes(&saved);
        message.payload = fk_restore_bytes(&saved);
        if (saved.failed)
            return;
        subscriber_deliver(pickup->subscriber, &message);
    }
}

static uint64_t position_at(fk_bytes positions, size_t index)
{
    if (index >= positions.len / NUMBER_SIZE)
        return NO_POSITION;
    return fk_restore_number(&(fk_saved){ .rest = fk_skip(positions, index * NUMBER_SIZE) });
}

static void take_reply(struct pickup *pickup, fk_saved reply)
{
    fk_bytes positions = fk_restore_bytes(&reply);
    uint64_t least = fk_restore_number(&reply);
    struct claim *claim;

    TAILQ_FOREACH (claim, &pickup->claims, in_pickup)
        claim->position = position_at(positions, claim->index);
    replay(pickup, reply.rest, least);

    TAILQ_FOREACH (claim, &pickup->claims, in_pickup) {
        if (claim->state == CLAIM_IN_MARKER &&
            (claim->position == NO_POSITION || pickup->has_overflowed))
            give_up(claim);
        claim->position = 0;
    }
    replay(pickup, fk_buf_bytes(&pickup->later.entries), 0);

    TAILQ_FOREACH (claim, &pickup->claims, in_pickup)
        if (claim->state == CLAIM_IN_MARKER)
            conclude(claim);
    fk_buf_clear(&pickup->later.entries);
    pickup->has_overflowed = false;
    pickup->state = PICKUP_IDLE;
    fk_task_queue(loop_of(pickup), &pickup->advance);
}

static void on_pickup_message(struct subscription *subscription, struct message *message)
{
    struct pickup *pickup = subscription->arg;
    fk_saved payload = { .rest = message->payload };

    if (!has_secret(&payload, pickup->secret))
        return;
    if (subscription == &pickup->replies && pickup->state == PICKUP_AWAITING_REPLY)
        take_reply(pickup, payload);
    else if (subscription == &pickup->markers && pickup->state == PICKUP_AWAITING_MARKER &&
             fk_equal(fk_restore_bytes(&payload), subscription_name(&pickup->replies)))
        pickup->state = PICKUP_AWAITING_REPLY;
}

/* With a marker under way, a confirmation means that the link was lost. */
static void on_pickup_confirmed(struct subscription *subscription)
{
    struct pickup *pickup = subscription->arg;

    if (pickup->state == PICKUP_IDLE)
        fk_task_queue(loop_of(pickup), &pickup->advance);
    else
        fail(pickup);
}

static void on_pickup_failed(struct subscription *subscription, const struct error *why)
{
    (void)why;
    fail(subscription->arg);
}

static const struct subscription_callbacks pickup_callbacks = { .on_confirmed = on_pickup_confirmed,
                                                                .on_failed = on_pickup_failed,
                                                                .on_message = on_pickup_message };

static void free_pickup(struct pickup *pickup)
{
    if (pickup->markers.topic)
        subscription_remove(&pickup->markers);
    if (pickup->replies.topic)
        subscription_remove(&pickup->replies);
    LIST_REMOVE(pickup, in_subscriber);
    fk_task_cancel(&pickup->advance);
    fk_buf_clear(&pickup->later.entries);
    fk_free(pickup);
}

/* Reads the ticket up to its number. */
static struct pickup *pickup_for(struct subscriber *subscriber, fk_saved *ticket)
{
    fk_bytes channel = fk_restore_bytes(ticket), secret = fk_restore_bytes(ticket);
    fk_bytes address = fk_restore_bytes(ticket), run_id = fk_restore_bytes(ticket);
    struct pickup *pickup;

    if (ticket->failed || secret.len != SECRET_SIZE)
        return NULL;
    LIST_FOREACH (pickup, &subscriber->pickups, in_subscriber)
        if (pickup->state != PICKUP_FAILED &&
            fk_equal(subscription_name(&pickup->markers), channel))
            return pickup;
    if (!(pickup = fk_alloc(sizeof *pickup)))
        return NULL;

    *pickup = (struct pickup){ .subscriber = subscriber,
                               .markers = { .callbacks = &pickup_callbacks, .arg = pickup },
                               .replies = { .callbacks = &pickup_callbacks, .arg = pickup },
                               .advance = { .run = send_marker, .arg = pickup } };
    TAILQ_INIT(&pickup->claims);
    LIST_INSERT_HEAD(&subscriber->pickups, pickup, in_subscriber);
    memcpy(pickup->secret, secret.ptr, SECRET_SIZE);
    snprintf(pickup->address, sizeof pickup->address, "%.*s", (int)address.len, address.ptr);
    snprintf(pickup->run_id, sizeof pickup->run_id, "%.*s", (int)run_id.len, run_id.ptr);
    if (subscriber_add(subscriber, &pickup->markers, channel, false) &&
        subscribe_to_new_channel(subscriber, &pickup->replies))
        return pickup;
    free_pickup(pickup);
    return NULL;
}

struct claim *claim_new(struct subscriber *subscriber, fk_bytes ticket, fk_task *wake,
                        claim_gap_fn *on_gap, void *arg)
{
    fk_saved saved = { .rest = ticket };
    struct claim *claim = fk_alloc(sizeof *claim);
    struct pickup *pickup = claim ? pickup_for(subscriber, &saved) : NULL;

    if (!pickup) {
        fk_free(claim);
        return NULL;
    }
    *claim = (struct claim){ .pickup = pickup,
                             .number = fk_restore_number(&saved),
                             .wake = wake,
                             .on_gap = on_gap,
                             .arg = arg,
                             .expiry = { .run = give_up, .arg = claim } };
    TAILQ_INSERT_TAIL(&pickup->claims, claim, in_pickup);
    fk_timer_start(loop_of(pickup), &claim->expiry, subscriber->backend->options.timeout);
    return claim;
}

void claim_start(struct claim *claim)
{
    claim->state = CLAIM_WAITING;
    fk_task_queue_tail(loop_of(claim->pickup), &claim->pickup->advance);
}

bool claim_has_started(const struct claim *claim)
{
    return claim->state != CLAIM_UNSTARTED;
}

bool claim_is_done(const struct claim *claim)
{
    return claim->state == CLAIM_DONE;
}

bool claim_should_deliver(struct claim *claim, const struct message *message)
{
    if (!claim || claim->state == CLAIM_DONE)
        return !message->replay;
    if (claim->state != CLAIM_IN_MARKER)
        return false;

    struct pickup *pickup = claim->pickup;
    if (message->replay)
        return message->replay == pickup && message->number >= claim->position;
    if (pickup->state == PICKUP_AWAITING_REPLY && !backlog_add(&pickup->later, message))
        pickup->has_overflowed = true;
    return false;
}

void claim_free(struct claim *claim)
{
    if (!claim)
        return;

    struct pickup *pickup = claim->pickup;
    TAILQ_REMOVE(&pickup->claims, claim, in_pickup);
    fk_timer_cancel(loop_of(pickup), &claim->expiry);
    fk_free(claim);
    if (TAILQ_EMPTY(&pickup->claims))
        free_pickup(pickup);
}
