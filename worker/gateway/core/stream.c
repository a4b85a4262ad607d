/*
 * Subscribes for one client, and tells it whenever messages may have been missed.
 *
 * A stream has one input for each link that it listens on. That is one link, unless it wants
 * keyspace notifications from a cluster: those come from each master separately.
 *
 * A stream moves to another worker with no message lost or repeated. redis/handover.h has the
 * protocol between the two workers; each input goes through it separately:
 *
 *   1. save() gets a ticket for each input, and returns -EAGAIN until Redis has confirmed them.
 *      It then appends the channels and the tickets, and the session moves.
 *   2. The old stream stays subscribed without a session. It records what its client misses, until
 *      each ticket is claimed or has expired.
 *   3. In the next worker stream_restore() subscribes, and makes a claim from each ticket. The
 *      claim replays what was recorded, and holds newer messages back until then.
 *
 * An input that cannot get a ticket moves without one, and the client is told of the gap.
 */
#include "worker/gateway/core/stream.h"

#include "worker/gateway/core/group.h"
#include "worker/gateway/core/policy.h"
#include "worker/gateway/core/stats.h"
#include "worker/gateway/redis/handover.h"
#include "worker/gateway/redis/metrics.h"
#include "worker/gateway/redis/pubsub.h"

#include <errno.h>
#include <stdio.h>

/* How often a client is reminded of a link that stays down. */
#define REPORT_INTERVAL FK_SECONDS(15)

/* OPENING -> LIVE, and either -> ENDED. A restored stream starts as LIVE. */
enum stream_state {
    STREAM_OPENING, /* Redis has yet to confirm the subscriptions */
    STREAM_LIVE,
    STREAM_ENDED, /* the client has been told; the stream is freed when it next wakes */
};

/* A stream's subscriptions on one link. */
struct input {
    struct input *next;
    struct stream *stream;
    struct subscriber *subscriber;
    struct claim *claim;   /* while the stream arrives from another worker */
    struct ticket *ticket; /* while it leaves for one */
    uint32_t count;
    bool has_failed; /* so the stream opens without it */
    struct subscription subscriptions[];
};

/* Its first input and then its sink follow it in one allocation, since idle streams are many. */
struct stream {
    struct request request;
    struct sink *sink;
    struct input *inputs; /* the first has every name; the others are for a cluster's masters */
    fk_time next_report;
    enum stream_state state;
    bool by_pattern;
    bool wants_keyspace;
    bool has_all_masters; /* it has an input for each, or needs none */
};

static const struct error no_memory = { ERROR_UNAVAILABLE,
                                        "the server has no memory for the stream" };

static bool has_client(const struct stream *stream)
{
    enum session_state state = request_session_state(&stream->request);

    return state == SESSION_OPEN || state == SESSION_MOVING;
}

static bool is_confirmed(const struct input *input)
{
    for (size_t i = input->count; i > 0; i--) /* the last is the likeliest not to be */
        if (!subscription_is_confirmed(&input->subscriptions[i - 1]))
            return false;
    return true;
}

/* Output. */

static void end(struct stream *stream, const struct error *error)
{
    if (stream->state == STREAM_ENDED)
        return;
    if (stream->state == STREAM_OPENING)
        stats_count_stream(stream->request.principal, stream->by_pattern, true);
    stream->state = STREAM_ENDED;
    if (has_client(stream))
        stream->sink->ops->end(stream->sink, stream->request.session,
                               subscription_name(stream->inputs->subscriptions), error);
    request_wake(&stream->request);
}

static void end_because(struct stream *stream, const char *reason)
{
    struct error error;

    error_set(&error, ERROR_UNAVAILABLE, "%s", reason);
    end(stream, &error);
}

/*
 * Whether an event may be sent. The link cannot wait for one client, so a slow client is cut off.
 */
static bool check_backlog(struct stream *stream)
{
    const struct session *session = stream->request.session;

    if (stream->state != STREAM_LIVE || !has_client(stream))
        return false;

    size_t queued = session->ops->queued_output(session);
    size_t limit = stream->request.principal->pubsub->max_backlog;
    if (queued <= limit && !(session->member && group_is_behind(session->member, queued, limit)))
        return true;
    end_because(stream, "the stream is read too slowly, and ends here");
    return false;
}

static void send_control_event(const struct subscription *subscription, const char *kind,
                               const char *text)
{
    struct stream *stream = ((struct input *)subscription->arg)->stream;

    if (check_backlog(stream) &&
        !stream->sink->ops->control_event(stream->sink, stream->request.session, kind,
                                          subscription_name(subscription), text))
        end_because(stream, "the server has no memory for a message");
}

static void report_gap(const struct subscription *subscription)
{
    send_control_event(subscription, "error",
                       "the subscription was renewed; messages may have been missed");
}

/* An unconfirmed subscription reports its gap later, once Redis confirms it. */
static void report_gaps(void *arg)
{
    const struct input *input = arg;

    for (size_t i = 0; i < input->count; i++)
        if (subscription_is_confirmed(&input->subscriptions[i]))
            report_gap(&input->subscriptions[i]);
}

/* For links that stay down. One that comes back reports a gap then. */
static void report_outages(const struct stream *stream)
{
    for (const struct input *input = stream->inputs; input; input = input->next)
        for (size_t i = 0; i < input->count && !input->claim; i++)
            if (!subscription_is_confirmed(&input->subscriptions[i]))
                send_control_event(&input->subscriptions[i], "error",
                                   "a server is unreachable; messages may be missed");
}

static void schedule_report(struct stream *stream)
{
    struct session *session = stream->request.session;

    stream->next_report = fk_loop_now(request_loop(&stream->request)) + REPORT_INTERVAL;
    session->ops->wake_after(session, REPORT_INTERVAL);
}

/* The client's earlier commands come first. A master that is down does not hold the stream up. */
static void open_if_ready(struct stream *stream)
{
    const struct input *first = stream->inputs;

    if (stream->state != STREAM_OPENING || !has_client(stream) ||
        stream->request.session->in_flight > 0 || !stream->has_all_masters || !is_confirmed(first))
        return;
    for (const struct input *input = first->next; input; input = input->next)
        if (!input->has_failed && !is_confirmed(input))
            return;

    stream->state = STREAM_LIVE;
    stats_count_stream(stream->request.principal, stream->by_pattern, false);
    schedule_report(stream);
    stream->sink->ops->open(stream->sink, stream->request.session);
    for (uint32_t i = 0; i < first->count; i++) {
        char count[sizeof "4294967295"];
        snprintf(count, sizeof count, "%u", i + 1);
        send_control_event(&first->subscriptions[i],
                           stream->by_pattern ? "psubscribe" : "subscribe", count);
    }
    report_outages(stream);
}

/* Callbacks from the subscriber. They must leave subscribing and unsubscribing to on_wake(). */

static void on_confirmed(struct subscription *subscription)
{
    struct input *input = subscription->arg;

    if (input->stream->state == STREAM_OPENING)
        open_if_ready(input->stream);
    else if (!input->claim || claim_has_started(input->claim))
        report_gap(subscription);
    else if (is_confirmed(input))
        claim_start(input->claim);
}

/* A refusal ends the stream. An outage ends only a stream that cannot open. */
static void on_failed(struct subscription *subscription, const struct error *error)
{
    struct input *input = subscription->arg;
    struct stream *stream = input->stream;
    bool is_opening = stream->state == STREAM_OPENING;

    if (error->kind < ERROR_UNAVAILABLE || (is_opening && input == stream->inputs)) {
        end(stream, error);
    } else if (is_opening) {
        input->has_failed = true;
        request_wake(&stream->request);
    }
}

static void on_message(struct subscription *subscription, struct message *message)
{
    struct input *input = subscription->arg;
    struct stream *stream = input->stream;

    if (!policy_may_receive(stream->request.principal, message->channel_info) ||
        !claim_should_deliver(input->claim, message))
        return;
    if (input->ticket && !has_client(stream))
        ticket_record(input->ticket, message);
    else if (check_backlog(stream) &&
             !stream->sink->ops->message(stream->sink, stream->request.session, message))
        end_because(stream, "the server has no memory for a message");
}

static void on_masters_changed(struct subscription *subscription)
{
    struct stream *stream = ((struct input *)subscription->arg)->stream;

    if (!stream->wants_keyspace)
        return;
    stream->has_all_masters = false;
    request_wake(&stream->request);
}

static const struct subscription_callbacks callbacks = {
    .on_confirmed = on_confirmed,
    .on_failed = on_failed,
    .on_message = on_message,
    .on_masters_changed = on_masters_changed,
};

/* Inputs. */

static size_t input_size(size_t name_count)
{
    return sizeof(struct input) + name_count * sizeof(struct subscription);
}

static void open_input(struct input *input, struct stream *stream, struct subscriber *subscriber)
{
    *input = (struct input){ .stream = stream, .subscriber = subscriber };
    subscriber->users++;
}

static void close_input(struct input *input)
{
    claim_free(input->claim);
    ticket_free(input->ticket);
    for (size_t i = 0; i < input->count; i++)
        subscription_remove(&input->subscriptions[i]);
    input->subscriber->users--;
}

static bool subscribe(struct input *input, fk_bytes name)
{
    struct subscription *subscription = &input->subscriptions[input->count];

    *subscription = (struct subscription){ .callbacks = &callbacks, .arg = input };
    if (!subscriber_add(input->subscriber, subscription, name, input->stream->by_pattern))
        return false;

    const struct subscription *previous = LIST_NEXT(subscription, in_topic);
    if (previous && previous->arg == input)
        subscription_remove(subscription); /* the client named it twice */
    else
        input->count++;
    return true;
}

/* Adds an input for a master's notifications. Without memory ends the stream and returns NULL. */
static struct input *add_master(struct stream *stream, struct subscriber *subscriber)
{
    struct input *first = stream->inputs, *last = first;
    struct input *input = subscriber ? fk_alloc(input_size(first->count)) : NULL;

    while (last->next)
        last = last->next;
    if (input)
        open_input(last->next = input, stream, subscriber);
    for (size_t i = 0; input && i < first->count; i++) {
        fk_bytes name = subscription_name(&first->subscriptions[i]);
        if (channel_may_be_keyspace(name, stream->by_pattern) && !subscribe(input, name))
            input = NULL;
    }
    if (!input)
        end(stream, &no_memory);
    return input;
}

static void remove_master(struct input **place)
{
    struct input *input = *place;

    *place = input->next;
    close_input(input);
    fk_free(input);
}

static bool has_input_at(const struct stream *stream, const struct subscriber *subscriber)
{
    const struct input *input = stream->inputs;

    while (input && input->subscriber != subscriber)
        input = input->next;
    return input != NULL;
}

/*
 * Matches the inputs to a cluster's masters. A former master's input is removed, since a replica
 * repeats its master's notifications. A new master is subscribed to late, which counts as a gap.
 */
static void follow_masters(struct stream *stream)
{
    const struct pubsub *pubsub = stream->request.principal->pubsub;
    struct subscriber *subscriber;

    if (stream->has_all_masters || !pubsub->knows_masters)
        return;
    stream->has_all_masters = true;
    for (struct input **place = &stream->inputs->next; *place;) {
        if ((*place)->subscriber->is_at_master) {
            place = &(*place)->next;
            continue;
        }
        if ((*place)->claim || !is_confirmed(*place))
            for (size_t i = 0; i < (*place)->count; i++)
                report_gap(&(*place)->subscriptions[i]);
        remove_master(place);
    }
    LIST_FOREACH (subscriber, &pubsub->subscribers, in_pubsub) {
        if (subscriber->role != SUBSCRIBER_KEYSPACE || !subscriber->is_at_master ||
            has_input_at(stream, subscriber))
            continue;

        struct input *input = add_master(stream, subscriber);
        if (input)
            report_gaps(input);
    }
}

/* The stream's life. */

static void free_stream(struct stream *stream)
{
    while (stream->inputs->next)
        remove_master(&stream->inputs->next);
    close_input(stream->inputs);
    request_detach(&stream->request);
    limits_release(stream->request.principal->limits, QUOTA_STREAMS);
    fk_free(stream);
    fk_gauge_add(&gateway_metrics[METRIC_STREAMS], -1);
}

/* Frees the claims and tickets that are done. Returns whether a ticket may yet be claimed. */
static bool reap_handovers(struct stream *stream)
{
    bool has_ticket = false;

    for (struct input *input = stream->inputs; input; input = input->next) {
        if (input->claim && claim_is_done(input->claim)) {
            claim_free(input->claim);
            input->claim = NULL;
        }
        if (input->ticket && ticket_state(input->ticket) == TICKET_DONE) {
            ticket_free(input->ticket);
            input->ticket = NULL;
        }
        has_ticket |= input->ticket && ticket_state(input->ticket) == TICKET_VALID;
    }
    return has_ticket;
}

static void on_wake(void *arg)
{
    struct stream *stream = arg;
    bool has_ticket = reap_handovers(stream);

    if (stream->state == STREAM_ENDED || (!has_client(stream) && !has_ticket)) {
        if (request_session_state(&stream->request) == SESSION_MOVED)
            limits_hand_over(stream->request.principal->limits, QUOTA_STREAMS,
                             fk_loop_now(request_loop(&stream->request)));
        free_stream(stream);
        return;
    }
    if (has_client(stream))
        follow_masters(stream);
    if (!has_client(stream)) /* a write can end the session */
        return;

    if (stream->request.session->hung_up) {
        end_because(stream, "the client closed its side");
    } else if (stream->request.session->draining) {
        end_because(stream, "the server is closing the stream");
    } else if (stream->state == STREAM_OPENING) {
        open_if_ready(stream);
    } else if (stream->state == STREAM_LIVE &&
               fk_loop_now(request_loop(&stream->request)) >= stream->next_report) {
        schedule_report(stream);
        report_outages(stream);
    }
}

/* Returns whether the input can move now. It gets no ticket if it is down, or without memory. */
static bool prepare_move(struct input *input)
{
    if (input->claim)
        return false;
    if (!input->ticket && is_confirmed(input))
        input->ticket = ticket_new(input->subscriber, &input->stream->request.wake);
    return !input->ticket || ticket_state(input->ticket) == TICKET_VALID ||
           ticket_state(input->ticket) == TICKET_REFUSED;
}

/*
 * After a failover the stream is owed an error event, since what was published at the demoted
 * master reached no other server. It moves without a ticket, so that the next worker sends one.
 */
static void save_input(const struct input *input, fk_buf *state)
{
    const struct subscriber *subscriber = input->subscriber;
    fk_buf ticket = { 0 };

    if (input->ticket && ticket_state(input->ticket) == TICKET_VALID && is_confirmed(input) &&
        !backend_has_failed_over(subscriber->backend, subscriber->connected_at))
        ticket_save(input->ticket, &ticket);
    fk_save_bytes(state, fk_text(input->subscriber->address));
    fk_save_bytes(state, ticket.failed ? FK_LIT("") : fk_buf_bytes(&ticket));
    fk_buf_clear(&ticket);
}

static int save(struct request *request, fk_buf *state)
{
    struct stream *stream = (struct stream *)request;

    if (stream->state != STREAM_LIVE)
        return -EAGAIN;

    bool is_ready = prepare_move(stream->inputs);
    for (struct input *input = stream->inputs->next; input; input = input->next)
        is_ready &= prepare_move(input);
    if (!is_ready || !state)
        return is_ready ? 0 : -EAGAIN;

    stream->sink->ops->save(stream->sink, request->principal, state);
    fk_save_number(state, stream->by_pattern);
    fk_save_number(state, stream->inputs->count);
    for (size_t i = 0; i < stream->inputs->count; i++)
        fk_save_bytes(state, subscription_name(&stream->inputs->subscriptions[i]));
    for (const struct input *input = stream->inputs; input; input = input->next)
        save_input(input, state);
    return 0;
}

/* `node` is an address, or empty for the default node. Returns NULL without memory. */
static struct subscriber *subscriber_at(const struct principal *principal,
                                        enum subscriber_role role, fk_bytes node)
{
    char address[ADDRESS_SIZE];

    snprintf(address, sizeof address, "%.*s", (int)node.len, node.len ? node.ptr : "");
    return pubsub_subscriber(principal->pubsub, role, address);
}

/* Takes over a place in the token's quota. Without memory it gives that back, and returns NULL. */
static struct stream *new_stream(struct session *session, const struct principal *principal,
                                 struct channel_list channels, const struct sink *sink,
                                 fk_bytes node)
{
    struct subscriber *subscriber = subscriber_at(principal, SUBSCRIBER_MESSAGES, node);
    size_t sink_offset = sizeof(struct stream) + input_size(channels.count);
    struct stream *stream = subscriber ? fk_alloc(sink_offset + sink->ops->size(sink)) : NULL;
    bool ok = true;

    if (!stream) {
        limits_release(principal->limits, QUOTA_STREAMS);
        return NULL;
    }
    *stream = (struct stream){
        .request = { .principal = principal,
                     .wake = { .run = on_wake, .arg = stream },
                     .save = save },
        .sink = memcpy((char *)stream + sink_offset, sink, sink->ops->size(sink)),
        .inputs = (struct input *)(stream + 1),
        .by_pattern = channels.by_pattern,
    };
    open_input(stream->inputs, stream, subscriber);
    fk_gauge_add(&gateway_metrics[METRIC_STREAMS], 1);

    for (size_t i = 0; ok && i < channels.count; i++) {
        fk_bytes name = fk_restore_bytes(&channels.names);
        stream->wants_keyspace |=
            !principal->read_only && channel_may_be_keyspace(name, channels.by_pattern);
        ok = subscribe(stream->inputs, name);
    }
    if (!ok) {
        free_stream(stream);
        return NULL;
    }
    stream->has_all_masters = !stream->wants_keyspace;
    request_attach(&stream->request, session);
    request_set_current(&stream->request, true);
    request_wake(&stream->request);
    return stream;
}

bool stream_check(const struct principal *principal, struct channel_list channels,
                  struct error *error)
{
    for (size_t i = 0; i < channels.count; i++)
        if (!policy_check_subscription(principal, fk_restore_bytes(&channels.names), error))
            return false;
    return true;
}

bool stream_start(struct session *session, const struct principal *principal,
                  struct channel_list channels, const struct sink *sink, struct error *error)
{
    fk_time now = fk_loop_now(principal->backend->loop);

    if (session->member && principal->limits)
        group_end_reset(session->member);

    bool has_started =
        stream_check(principal, channels, error) &&
        limits_spend(principal->limits, 1, now, error) &&
        limits_acquire(principal->limits, QUOTA_STREAMS, now, error) &&
        (new_stream(session, principal, channels, sink, FK_LIT("")) || error_no_memory(error));

    if (!has_started)
        stats_count_stream(principal, channels.by_pattern, true);
    return has_started;
}

struct channel_list stream_restore_channels(fk_saved *state)
{
    struct channel_list channels = { .by_pattern = fk_restore_number(state) };

    channels.count = fk_restore_number(state);
    channels.names = *state;
    for (size_t i = 0; i < channels.count; i++)
        fk_restore_bytes(state);
    return channels;
}

static void claim_ticket(struct input *input, fk_bytes ticket)
{
    input->claim =
        claim_new(input->subscriber, ticket, &input->stream->request.wake, report_gaps, input);
    if (!input->claim)
        report_gaps(input);
    else if (is_confirmed(input))
        claim_start(input->claim);
}

bool stream_restore(struct session *session, struct saved_stream saved, const struct sink *sink,
                    struct error *error)
{
    /* The saved addresses are void if a reload has given the token another Redis. */
    bool is_same_redis = fk_equal(saved.redis_name, fk_text(saved.principal->redis_name));
    fk_bytes node = fk_restore_bytes(&saved.rest);

    if (!stream_check(saved.principal, saved.channels, error))
        return false;
    limits_adopt(saved.principal->limits, QUOTA_STREAMS,
                 fk_loop_now(saved.principal->backend->loop));

    struct stream *stream = new_stream(session, saved.principal, saved.channels, sink,
                                       is_same_redis ? node : FK_LIT(""));
    if (!stream) {
        *error = no_memory;
        return false;
    }
    stream->state = STREAM_LIVE;
    schedule_report(stream);
    claim_ticket(stream->inputs, fk_restore_bytes(&saved.rest));

    while (is_same_redis && stream->wants_keyspace && saved.rest.rest.len && !saved.rest.failed) {
        node = fk_restore_bytes(&saved.rest);
        struct input *input =
            add_master(stream, subscriber_at(saved.principal, SUBSCRIBER_KEYSPACE, node));
        if (!input)
            break;
        claim_ticket(input, fk_restore_bytes(&saved.rest));
    }
    return true;
}
