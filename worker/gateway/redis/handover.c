/*
 * handover.h describes the protocol. Its three formats pass between the workers of an upgrade, and
 * are written with fk_save_number() and fk_save_bytes():
 *
 *     ticket:  the journal's channel, the secret, the server's address and run id, a number
 *     marker:  the secret, the channel for the reply, the number of each ticket
 *     reply:   the secret, the position of each ticket, the least of those, the journal from there
 */
#include "worker/gateway/redis/handover.h"

#include <fyke/migration.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Redis disconnects a subscriber that is 32 MiB behind, and several workers may reply at once. */
enum { MAX_LOG_SIZE = 8 * 1024 * 1024, SECRET_SIZE = 16, NUMBER_SIZE = sizeof(uint64_t) };

/* In a reply, for a ticket that is unknown or has lost messages. */
#define NO_POSITION UINT64_MAX

/* Serialised messages in order. Each is stored once, however many streams add it. */
struct message_log {
    fk_buf entries;
    uint64_t last; /* the number of the last message that was added */
};

/* Returns false if the message does not fit. */
static bool log_append(struct message_log *log, const struct message *message)
{
    fk_buf *entries = &log->entries;
    size_t len = fk_buf_len(entries);

    if (log->last == message->number)
        return true;
    if (len + message->pattern.len + message->channel.len + message->payload.len > MAX_LOG_SIZE)
        return false;
    fk_save_number(entries, message->by_pattern);
    fk_save_bytes(entries, message->pattern);
    fk_save_bytes(entries, message->channel);
    fk_save_bytes(entries, message->payload);
    if (entries->failed) {
        fk_buf_truncate(entries, len);
        return false;
    }
    log->last = message->number;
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

/* Consumes the first field of a marker or a reply, and checks it. */
static bool take_secret(fk_saved *payload, const char secret[SECRET_SIZE])
{
    return fk_equal(fk_restore_bytes(payload), fk_view(secret, SECRET_SIZE));
}

/* The old worker. A position is an offset in all the bytes that the journal has ever held. */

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
    uint64_t last_number;
    bool is_confirmed;
    char secret[SECRET_SIZE];
    uint64_t start; /* the position of the log's first byte */
    struct message_log log;
};

static uint64_t end_of(const struct journal *journal)
{
    return journal->start + fk_buf_len(&journal->log.entries);
}

static void discard_before(struct journal *journal, uint64_t position)
{
    if (position <= journal->start)
        return;
    fk_buf_consume(&journal->log.entries, position - journal->start);
    journal->start = position;
}

static void trim(struct journal *journal)
{
    const struct ticket *first = TAILQ_FIRST(&journal->tickets);

    discard_before(journal, first ? first->position : end_of(journal));
}

static void restart_expiry(struct ticket *ticket)
{
    const struct backend *backend = ticket->journal->subscriber->backend;

    fk_timer_start(backend->loop, &ticket->expiry, backend->options.timeout);
}

static bool is_listed(const struct ticket *ticket)
{
    return ticket->state == TICKET_PENDING || ticket->state == TICKET_VALID;
}

/* A pending ticket stays REFUSED for one more timeout, so that its stream moves with no ticket. */
static void end_ticket(void *arg)
{
    struct ticket *ticket = arg;

    if (is_listed(ticket))
        TAILQ_REMOVE(&ticket->journal->tickets, ticket, in_journal);
    ticket->state = ticket->state == TICKET_PENDING ? TICKET_REFUSED : TICKET_DONE;
    if (ticket->state == TICKET_REFUSED)
        restart_expiry(ticket);
    fk_task_queue(ticket->journal->subscriber->backend->loop, ticket->wake);
}

/* Ends all the journal's tickets. Later tickets get a new journal. */
static void abandon_journal(struct journal *journal)
{
    if (journal->subscriber->journal == journal)
        journal->subscriber->journal = NULL;
    while (!TAILQ_EMPTY(&journal->tickets))
        end_ticket(TAILQ_FIRST(&journal->tickets));
}

static void on_journal_confirmed(struct subscription *markers)
{
    struct journal *journal = markers->arg;
    struct ticket *ticket;

    if (journal->is_confirmed) /* so the link was lost, and messages with it */
        abandon_journal(journal);
    journal->is_confirmed = true;
    TAILQ_FOREACH (ticket, &journal->tickets, in_journal)
        ticket->state = TICKET_VALID;
}

static void on_journal_failed(struct subscription *markers, const struct error *error)
{
    (void)error;
    abandon_journal(markers->arg);
}

/* Ends a ticket, and returns its position. Claims come nearly in order, so the search is short. */
static uint64_t redeem(struct journal *journal, uint64_t number)
{
    struct ticket *ticket;

    TAILQ_FOREACH (ticket, &journal->tickets, in_journal) {
        if (ticket->number == number) {
            end_ticket(ticket);
            return ticket->position >= journal->start ? ticket->position : NO_POSITION;
        }
    }
    return NO_POSITION;
}

static void on_marker(struct subscription *markers, struct message *message)
{
    struct journal *journal = markers->arg;
    fk_saved marker = { .rest = message->payload };
    uint64_t least = end_of(journal);
    fk_buf reply = { 0 };

    if (!take_secret(&marker, journal->secret))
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
    fk_buf_put(&reply, fk_skip(fk_buf_bytes(&journal->log.entries), least - journal->start));
    if (!reply.failed)
        subscriber_publish(journal->subscriber, channel, fk_buf_bytes(&reply));
    fk_buf_clear(&reply);
    trim(journal);
}

static const struct subscription_callbacks journal_callbacks = {
    .on_confirmed = on_journal_confirmed, .on_failed = on_journal_failed, .on_message = on_marker
};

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
        .number = ++journal->last_number,
        .position = end_of(journal),
        .wake = wake,
        .expiry = { .run = end_ticket, .arg = ticket },
    };
    TAILQ_INSERT_TAIL(&journal->tickets, ticket, in_journal);
    journal->users++;
    fk_loop_hold(subscriber->backend->loop);
    restart_expiry(ticket);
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
    restart_expiry(ticket);

    fk_save_bytes(out, subscription_name(&journal->markers));
    fk_save_bytes(out, fk_view(journal->secret, SECRET_SIZE));
    fk_save_bytes(out, fk_text(journal->subscriber->address));
    fk_save_bytes(out, fk_text(journal->subscriber->run_id));
    fk_save_number(out, ticket->number);
}

/* When the journal is full, the oldest tickets lose their messages first. */
void ticket_record(struct ticket *ticket, const struct message *message)
{
    struct journal *journal = ticket->journal;
    const struct ticket *oldest = TAILQ_FIRST(&journal->tickets);

    if (ticket->state != TICKET_VALID || ticket->position < journal->start)
        return;
    for (; oldest; oldest = TAILQ_NEXT(oldest, in_journal)) {
        discard_before(journal, oldest->position);
        if (log_append(&journal->log, message))
            return;
    }
    discard_before(journal, end_of(journal));
    journal->start++; /* the message does not fit at all: every ticket has a gap */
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
    fk_buf_clear(&journal->log.entries);
    fk_free(journal);
}

/* The new worker. It has one marker in flight for each journal. Later claims wait for the next. */

/* Any state becomes DONE, with a gap, on a failure or a timeout. */
enum claim_state {
    CLAIM_UNSTARTED, /* -> WAITING at claim_start() */
    CLAIM_WAITING,   /* -> IN_MARKER when the next marker is published */
    CLAIM_IN_MARKER, /* -> DONE when the reply has been replayed */
    CLAIM_DONE,
};

struct claim {
    TAILQ_ENTRY(claim) in_reader;
    struct journal_reader *reader;
    enum claim_state state;
    uint64_t number;
    size_t index;      /* in the marker */
    uint64_t position; /* of its first message, during a replay */
    fk_task *wake;
    claim_gap_fn *on_gap;
    void *arg;
    fk_timer expiry;
};

enum reader_state {
    READER_IDLE,            /* -> AWAITING_MARKER when it publishes one */
    READER_AWAITING_MARKER, /* -> AWAITING_REPLY when that comes back from Redis */
    READER_AWAITING_REPLY,  /* buffers messages; -> IDLE at the reply */
    READER_FAILED,          /* from any state, and final */
};

/* Reads one old worker's journal, for all the claims on it. */
struct journal_reader {
    LIST_ENTRY(journal_reader) in_subscriber;
    struct subscriber *subscriber;
    struct subscription markers, replies;
    TAILQ_HEAD(, claim) claims;
    enum reader_state state;
    fk_task send_marker;
    char secret[SECRET_SIZE];
    char address[ADDRESS_SIZE], run_id[RUN_ID_SIZE]; /* where the old worker listens */
    struct message_log after_marker;
    bool has_overflowed;
};

static fk_loop *loop_of(const struct journal_reader *reader)
{
    return reader->subscriber->backend->loop;
}

static void finish_claim(struct claim *claim)
{
    claim->state = CLAIM_DONE;
    fk_task_queue(loop_of(claim->reader), claim->wake);
}

static void fail_claim(void *arg)
{
    struct claim *claim = arg;

    if (claim->state == CLAIM_DONE)
        return;
    finish_claim(claim);
    claim->on_gap(claim->arg);
}

static void fail_reader(struct journal_reader *reader)
{
    struct claim *claim;

    reader->state = READER_FAILED;
    TAILQ_FOREACH (claim, &reader->claims, in_reader)
        fail_claim(claim);
}

/* Another node, or a replica, would deliver the marker too, but at another point in its order. */
static bool is_at_same_server(const struct journal_reader *reader)
{
    const struct subscriber *subscriber = reader->subscriber;

    if (reader->run_id[0] && subscriber->run_id[0])
        return strcmp(reader->run_id, subscriber->run_id) == 0;
    return strcmp(reader->address, subscriber->address) == 0;
}

static void send_marker(void *arg)
{
    struct journal_reader *reader = arg;
    struct claim *claim;
    fk_buf marker = { 0 };
    size_t count = 0;

    if (reader->state != READER_IDLE || !subscription_is_confirmed(&reader->markers) ||
        !subscription_is_confirmed(&reader->replies))
        return;
    if (!is_at_same_server(reader)) {
        fail_reader(reader);
        return;
    }
    fk_save_bytes(&marker, fk_view(reader->secret, SECRET_SIZE));
    fk_save_bytes(&marker, subscription_name(&reader->replies));
    TAILQ_FOREACH (claim, &reader->claims, in_reader) {
        if (claim->state != CLAIM_WAITING)
            continue;
        claim->state = CLAIM_IN_MARKER;
        claim->index = count++;
        fk_save_number(&marker, claim->number);
    }
    if (marker.failed) {
        fail_reader(reader);
    } else if (count > 0) {
        reader->state = READER_AWAITING_MARKER;
        subscriber_publish(reader->subscriber, subscription_name(&reader->markers),
                           fk_buf_bytes(&marker));
    }
    fk_buf_clear(&marker);
}

/* `position` is that of the first entry. */
static void replay(struct journal_reader *reader, fk_bytes entries, uint64_t position)
{
    fk_saved saved = { .rest = entries };

    while (saved.rest.len) {
        struct message message = { .replay = reader,
                                   .number = position + (entries.len - saved.rest.len) };
        message.by_pattern = fk_restore_number(&saved);
        message.pattern = fk_restore_bytes(&saved);
        message.channel = fk_restore_bytes(&saved);
        message.payload = fk_restore_bytes(&saved);
        if (saved.failed)
            return;
        subscriber_deliver(reader->subscriber, &message);
    }
}

static uint64_t position_at(fk_bytes positions, size_t index)
{
    if (index >= positions.len / NUMBER_SIZE)
        return NO_POSITION;
    return fk_restore_number(&(fk_saved){ .rest = fk_skip(positions, index * NUMBER_SIZE) });
}

/* Replays the journal, each claim from its own position, and then the buffer for all of them. */
static void take_reply(struct journal_reader *reader, fk_saved reply)
{
    fk_bytes positions = fk_restore_bytes(&reply);
    uint64_t least = fk_restore_number(&reply);
    struct claim *claim;

    TAILQ_FOREACH (claim, &reader->claims, in_reader)
        claim->position = position_at(positions, claim->index);
    replay(reader, reply.rest, least);

    TAILQ_FOREACH (claim, &reader->claims, in_reader) {
        if (claim->state == CLAIM_IN_MARKER &&
            (claim->position == NO_POSITION || reader->has_overflowed))
            fail_claim(claim);
        claim->position = 0;
    }
    replay(reader, fk_buf_bytes(&reader->after_marker.entries), 0);

    TAILQ_FOREACH (claim, &reader->claims, in_reader)
        if (claim->state == CLAIM_IN_MARKER)
            finish_claim(claim);
    fk_buf_clear(&reader->after_marker.entries);
    reader->has_overflowed = false;
    reader->state = READER_IDLE;
    fk_task_queue(loop_of(reader), &reader->send_marker);
}

static void on_reader_message(struct subscription *subscription, struct message *message)
{
    struct journal_reader *reader = subscription->arg;
    fk_saved payload = { .rest = message->payload };

    if (!take_secret(&payload, reader->secret))
        return;
    if (subscription == &reader->replies && reader->state == READER_AWAITING_REPLY)
        take_reply(reader, payload);
    else if (subscription == &reader->markers && reader->state == READER_AWAITING_MARKER &&
             fk_equal(fk_restore_bytes(&payload), subscription_name(&reader->replies)))
        reader->state = READER_AWAITING_REPLY;
}

/* With a marker in flight, a confirmation means that the link was lost. */
static void on_reader_confirmed(struct subscription *subscription)
{
    struct journal_reader *reader = subscription->arg;

    if (reader->state == READER_IDLE)
        fk_task_queue(loop_of(reader), &reader->send_marker);
    else
        fail_reader(reader);
}

static void on_reader_failed(struct subscription *subscription, const struct error *error)
{
    (void)error;
    fail_reader(subscription->arg);
}

static const struct subscription_callbacks reader_callbacks = { .on_confirmed = on_reader_confirmed,
                                                                .on_failed = on_reader_failed,
                                                                .on_message = on_reader_message };

static void free_reader(struct journal_reader *reader)
{
    if (reader->markers.topic)
        subscription_remove(&reader->markers);
    if (reader->replies.topic)
        subscription_remove(&reader->replies);
    LIST_REMOVE(reader, in_subscriber);
    fk_task_cancel(&reader->send_marker);
    fk_buf_clear(&reader->after_marker.entries);
    fk_free(reader);
}

/* Finds or makes the reader of a ticket's journal. Consumes the ticket up to its number. */
static struct journal_reader *reader_for(struct subscriber *subscriber, fk_saved *ticket)
{
    fk_bytes channel = fk_restore_bytes(ticket), secret = fk_restore_bytes(ticket);
    fk_bytes address = fk_restore_bytes(ticket), run_id = fk_restore_bytes(ticket);
    struct journal_reader *reader;

    if (ticket->failed || secret.len != SECRET_SIZE)
        return NULL;
    LIST_FOREACH (reader, &subscriber->readers, in_subscriber)
        if (reader->state != READER_FAILED &&
            fk_equal(subscription_name(&reader->markers), channel))
            return reader;
    if (!(reader = fk_alloc(sizeof *reader)))
        return NULL;

    *reader = (struct journal_reader){ .subscriber = subscriber,
                                       .markers = { .callbacks = &reader_callbacks, .arg = reader },
                                       .replies = { .callbacks = &reader_callbacks, .arg = reader },
                                       .send_marker = { .run = send_marker, .arg = reader } };
    TAILQ_INIT(&reader->claims);
    LIST_INSERT_HEAD(&subscriber->readers, reader, in_subscriber);
    memcpy(reader->secret, secret.ptr, SECRET_SIZE);
    snprintf(reader->address, sizeof reader->address, "%.*s", (int)address.len, address.ptr);
    snprintf(reader->run_id, sizeof reader->run_id, "%.*s", (int)run_id.len, run_id.ptr);
    if (subscriber_add(subscriber, &reader->markers, channel, false) &&
        subscribe_to_new_channel(subscriber, &reader->replies))
        return reader;
    free_reader(reader);
    return NULL;
}

struct claim *claim_new(struct subscriber *subscriber, fk_bytes ticket, fk_task *wake,
                        claim_gap_fn *on_gap, void *arg)
{
    fk_saved saved = { .rest = ticket };
    struct claim *claim = fk_alloc(sizeof *claim);
    struct journal_reader *reader = claim ? reader_for(subscriber, &saved) : NULL;

    if (!reader) {
        fk_free(claim);
        return NULL;
    }
    *claim = (struct claim){ .reader = reader,
                             .number = fk_restore_number(&saved),
                             .wake = wake,
                             .on_gap = on_gap,
                             .arg = arg,
                             .expiry = { .run = fail_claim, .arg = claim } };
    TAILQ_INSERT_TAIL(&reader->claims, claim, in_reader);
    fk_timer_start(loop_of(reader), &claim->expiry, subscriber->backend->options.timeout);
    return claim;
}

void claim_start(struct claim *claim)
{
    claim->state = CLAIM_WAITING;
    fk_task_queue_tail(loop_of(claim->reader), &claim->reader->send_marker);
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

    struct journal_reader *reader = claim->reader;
    if (message->replay)
        return message->replay == reader && message->number >= claim->position;
    if (reader->state == READER_AWAITING_REPLY && !log_append(&reader->after_marker, message))
        reader->has_overflowed = true;
    return false;
}

void claim_free(struct claim *claim)
{
    if (!claim)
        return;

    struct journal_reader *reader = claim->reader;
    TAILQ_REMOVE(&reader->claims, claim, in_reader);
    fk_timer_cancel(loop_of(reader), &claim->expiry);
    fk_free(claim);
    if (TAILQ_EMPTY(&reader->claims))
        free_reader(reader);
}
