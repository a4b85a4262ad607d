#include "worker/gateway/core/stream.h"

#include "worker/gateway/core/policy.h"
#include "worker/gateway/core/session.h"
#include "worker/gateway/http/cors.h"
#include "worker/gateway/http/event.h"
#include "worker/gateway/http/saved.h"
#include "worker/gateway/http/sse.h"
#include "worker/gateway/http/subscribe.h"
#include "worker/gateway/redis/handover.h"
#include "worker/gateway/redis/metrics.h"
#include "worker/gateway/redis/pubsub.h"

#include <fyke/socket.h>

#include <errno.h>
#include <stdio.h>

#define HEARTBEAT FK_SECONDS(15)

enum phase { OPENING, LIVE, ENDED };

/* A stream's subscriptions on one link. */
struct input {
    struct input *next;
    struct stream *stream;
    struct subscriber *subscriber;
    struct claim *claim;   /* while the stream arrives from another worker */
    struct ticket *ticket; /* while it leaves for one */
    uint32_t count;
    bool has_failed;
    struct subscription subscriptions[];
};

struct stream {
    struct holder holder;
    const struct principal *principal;
    fk_ref client;
    const char *origin;   /* as the response names it, which may be "*" */
    struct input *inputs; /* the first has every name; the others are for a cluster's masters */
    fk_time next_heartbeat;
    uint32_t id;
    uint8_t phase;
    uint8_t dialect;
    bool by_pattern;
    bool wants_keyspace;
    bool knows_masters; /* it has an input for each, if it needs that */
    char page_origin[]; /* the request's Origin if that was allowed, or empty */
};

static fk_loop *loop_of(const struct stream *stream)
{
    return stream->principal->backend->loop;
}

static void wake(struct stream *stream)
{
    fk_task_queue(loop_of(stream), &stream->holder.wake);
}

static fk_ctx *open_client(const struct stream *stream)
{
    fk_ctx *ctx = fk_ref_get(stream->client);

    return ctx && fk_is_open(ctx) ? ctx : NULL;
}

static void end(struct stream *stream, const struct error *why)
{
    struct answer answer = { .client = stream->client, .id = stream->id, .origin = stream->origin };
    fk_ctx *ctx = open_client(stream);
    enum phase phase = stream->phase;

    stream->phase = ENDED;
    if (phase == OPENING) {
        answer_refuse(&answer, why);
        answer_finish(&answer);
    } else if (phase != ENDED && ctx) {
        feed_end_with_error(ctx, stream->id, subscription_name(stream->inputs->subscriptions),
                            why->text);
    }
    wake(stream);
}

static void end_because(struct stream *stream, const char *reason)
{
    struct error why;

    error_set(&why, ERROR_UNAVAILABLE, "%s", reason);
    end(stream, &why);
}

/* An empty event is one that found no memory. */
static void emit(struct stream *stream, fk_bytes event)
{
    fk_ctx *ctx = open_client(stream);

    if (stream->phase != LIVE || !ctx)
        return;
    if (event.len == 0)
        end_because(stream, "the server has no memory for a message");
    else if (fk_queued_output(ctx) > stream->principal->pubsub->max_backlog)
        end_because(stream, "the stream is read too slowly, and ends here");
    else
        feed_send(ctx, stream->id, event, false);
}

static void emit_about(const struct subscription *subscription, const char *kind, const char *text)
{
    const struct input *input = subscription->arg;
    fk_buf event = { 0 };

    event_put(&event, kind, subscription_name(subscription), text);
    emit(input->stream, event.failed ? FK_LIT("") : fk_buf_bytes(&event));
    fk_buf_clear(&event);
}

static void await_heartbeat(struct stream *stream, fk_ctx *ctx)
{
    stream->next_heartbeat = fk_loop_now(loop_of(stream)) + HEARTBEAT;
    fk_set_deadline(ctx, HEARTBEAT);
}

static bool is_confirmed(const struct input *input)
{
    for (size_t i = input->count; i > 0; i--)
        if (!subscription_is_confirmed(&input->subscriptions[i - 1]))
            return false;
    return true;
}

/* A link that comes back reports its gap then. This is for one that stays down. */
static void report_outages(const struct stream *stream)
{
    for (const struct input *input = stream->inputs; input; input = input->next)
        for (size_t i = 0; i < input->count && !input->claim; i++)
            if (!subscription_is_confirmed(&input->subscriptions[i]))
                emit_about(&input->subscriptions[i], "error",
                           "a server is unreachable; messages may be missed");
}

/* A master that is down does not keep the stream from opening. */
static void open_if_ready(struct stream *stream)
{
    fk_ctx *ctx = open_client(stream);

    if (stream->phase != OPENING || !ctx || session_of(stream->client)->in_flight > 0 ||
        !stream->knows_masters || !is_confirmed(stream->inputs))
        return;
    for (const struct input *input = stream->inputs->next; input; input = input->next)
        if (!input->has_failed && !is_confirmed(input))
            return;

    stream->phase = LIVE;
    feed_begin(ctx, stream->id, stream->origin);
    await_heartbeat(stream, ctx);
    for (uint32_t i = 0; i < stream->inputs->count; i++) {
        char count[sizeof "4294967295"];
        snprintf(count, sizeof count, "%u", i + 1);
        emit_about(&stream->inputs->subscriptions[i],
                   stream->by_pattern ? "psubscribe" : "subscribe", count);
    }
    report_outages(stream);
}

static void report_gap(struct subscription *subscription)
{
    emit_about(subscription, "error",
               "the subscription was renewed; messages may have been missed");
}

/* The others will report theirs when they are confirmed. */
static void report_gaps(void *arg)
{
    struct input *input = arg;

    for (size_t i = 0; i < input->count; i++)
        if (subscription_is_confirmed(&input->subscriptions[i]))
            report_gap(&input->subscriptions[i]);
}

static void on_confirmed(struct subscription *subscription)
{
    struct input *input = subscription->arg;

    if (input->stream->phase == OPENING)
        open_if_ready(input->stream);
    else if (!input->claim || claim_has_started(input->claim))
        report_gap(subscription);
    else if (is_confirmed(input))
        claim_start(input->claim);
}

static void on_failed(struct subscription *subscription, const struct error *why)
{
    struct input *input = subscription->arg;
    struct stream *stream = input->stream;

    if (why->kind < ERROR_UNAVAILABLE || (stream->phase == OPENING && input == stream->inputs)) {
        end(stream, why);
    } else if (stream->phase == OPENING) {
        input->has_failed = true;
        wake(stream);
    }
}

static void on_message(struct subscription *subscription, struct message *message)
{
    struct input *input = subscription->arg;
    struct stream *stream = input->stream;

    if (!policy_may_receive(stream->principal, message->channel_info) ||
        !claim_should_deliver(input->claim, message))
        return;
    if (input->ticket && !open_client(stream))
        ticket_record(input->ticket, message);
    else
        emit(stream, message_event(message, stream->dialect));
}

static void on_masters_changed(struct subscription *subscription)
{
    const struct input *input = subscription->arg;

    if (!input->stream->wants_keyspace)
        return;
    input->stream->knows_masters = false;
    wake(input->stream);
}

static const struct subscription_callbacks callbacks = { on_confirmed, on_failed, on_message,
                                                         on_masters_changed };

/* Adds one with room for `count` names, at the end of the list. Takes a NULL subscriber too. */
static struct input *add_input(struct stream *stream, struct subscriber *subscriber, size_t count)
{
    struct input **last = &stream->inputs;

    while (*last)
        last = &(*last)->next;
    if (!subscriber || !(*last = fk_alloc(sizeof **last + count * sizeof(struct subscription))))
        return NULL;
    **last = (struct input){ .stream = stream, .subscriber = subscriber };
    subscriber->users++;
    return *last;
}

static void remove_input(struct input **place)
{
    struct input *input = *place;

    *place = input->next;
    claim_free(input->claim);
    ticket_free(input->ticket);
    for (size_t i = 0; i < input->count; i++)
        subscription_remove(&input->subscriptions[i]);
    input->subscriber->users--;
    fk_free(input);
}

static bool subscribe(struct input *input, fk_bytes name)
{
    struct subscription *subscription = &input->subscriptions[input->count];

    *subscription = (struct subscription){ .callbacks = &callbacks, .arg = input };
    if (!subscriber_add(input->subscriber, subscription, name, input->stream->by_pattern))
        return false;

    const struct subscription *previous = LIST_NEXT(subscription, in_topic);
    if (previous && previous->arg == input)
        subscription_remove(subscription); /* it was named twice */
    else
        input->count++;
    return true;
}

/* Without memory it ends the stream, and returns NULL. */
static struct input *add_master(struct stream *stream, struct subscriber *subscriber)
{
    const struct input *first = stream->inputs;
    struct input *input = add_input(stream, subscriber, first->count);

    for (size_t i = 0; input && i < first->count; i++) {
        fk_bytes name = subscription_name(&first->subscriptions[i]);
        if (channel_may_be_keyspace(name, stream->by_pattern) && !subscribe(input, name))
            input = NULL;
    }
    if (!input)
        end_because(stream, "the server has no memory for the stream");
    return input;
}

static bool has_input_at(const struct stream *stream, const struct subscriber *subscriber)
{
    const struct input *input = stream->inputs;

    while (input && input->subscriber != subscriber)
        input = input->next;
    return input != NULL;
}

/* A master's successor is heard from too late, and a replica repeats its master's notifications. */
static void follow_masters(struct stream *stream)
{
    const struct pubsub *pubsub = stream->principal->pubsub;
    struct subscriber *subscriber;

    if (stream->knows_masters || !pubsub->knows_masters)
        return;
    stream->knows_masters = true;
    for (struct input **place = &stream->inputs->next; *place;) {
        if ((*place)->subscriber->is_at_master) {
            place = &(*place)->next;
            continue;
        }
        if ((*place)->claim || !is_confirmed(*place))
            for (size_t i = 0; i < (*place)->count; i++)
                report_gap(&(*place)->subscriptions[i]);
        remove_input(place);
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

static void destroy(struct stream *stream)
{
    session_hold(stream->client, &stream->holder, false);
    while (stream->inputs)
        remove_input(&stream->inputs);
    fk_task_cancel(&stream->holder.wake);
    fk_free(stream);
    fk_gauge_add(&gateway_metrics[METRIC_STREAMS], -1);
}

/* Frees the claims and tickets that have served. Returns whether a ticket may yet be claimed. */
static bool tidy_relays(struct stream *stream)
{
    bool is_awaited = false;

    for (struct input *input = stream->inputs; input; input = input->next) {
        if (input->claim && claim_is_done(input->claim)) {
            claim_free(input->claim);
            input->claim = NULL;
        }
        if (input->ticket && ticket_state(input->ticket) == TICKET_DONE) {
            ticket_free(input->ticket);
            input->ticket = NULL;
        }
        is_awaited |= input->ticket && ticket_state(input->ticket) == TICKET_VALID;
    }
    return is_awaited;
}

/* A stream whose client has moved on lives until its tickets are spent. */
static void review(void *arg)
{
    struct stream *stream = arg;
    fk_ctx *ctx = open_client(stream);
    const struct session *session = session_of(stream->client);
    bool is_awaited = tidy_relays(stream);

    if (stream->phase == ENDED || (!ctx && !is_awaited)) {
        destroy(stream);
        return;
    }
    if (!ctx)
        return;
    follow_masters(stream);
    if (session->hung_up || session->draining) {
        end_because(stream, session->hung_up ? "the client closed its side"
                                             : "the server is closing the stream");
    } else if (stream->phase == OPENING) {
        open_if_ready(stream);
    } else if (stream->phase == LIVE && fk_loop_now(loop_of(stream)) >= stream->next_heartbeat) {
        feed_send(ctx, stream->id, FK_LIT(":\n\n"), false);
        fk_flush(ctx); /* or thousands that are due together would each hold a buffer */
        await_heartbeat(stream, ctx);
        report_outages(stream);
    }
}

/* An input that is not confirmed, or finds no memory, moves without a ticket: that is a gap. */
static bool is_ready_to_move(struct input *input)
{
    if (input->claim)
        return false;
    if (!input->ticket && is_confirmed(input))
        input->ticket = ticket_new(input->subscriber, &input->stream->holder.wake);
    return !input->ticket || ticket_state(input->ticket) == TICKET_VALID ||
           ticket_state(input->ticket) == TICKET_REFUSED;
}

static void save_input(const struct input *input, fk_buf *state)
{
    fk_buf ticket = { 0 };

    if (input->ticket && ticket_state(input->ticket) == TICKET_VALID && is_confirmed(input))
        ticket_save(input->ticket, &ticket);
    fk_save_bytes(state, fk_text(input->subscriber->address));
    fk_save_bytes(state, ticket.failed ? FK_LIT("") : fk_buf_bytes(&ticket));
    fk_buf_clear(&ticket);
}

/* What tells one configured Redis from another. */
static fk_redis_endpoint seed_of(const struct principal *principal)
{
    fk_redis_endpoint seed = { 0 };

    fk_redis_url_endpoint(&seed, principal->backend->options.url);
    return seed;
}

/*
 * Version 1 of the state has a channel's name first, and ends after the names. Each program takes
 * the other's state for that of a stream with a gap.
 */
static int save(void *arg, fk_buf *state)
{
    struct stream *stream = arg;
    struct answer answer = { .id = stream->id, .origin = stream->page_origin };
    fk_redis_endpoint seed = seed_of(stream->principal);
    bool is_ready = stream->phase == LIVE;

    for (struct input *input = stream->inputs; input && stream->phase == LIVE; input = input->next)
        is_ready &= is_ready_to_move(input);
    if (!is_ready)
        return -EAGAIN;

    saved_put_head(state, SAVED_STREAM, stream->principal->token, &answer);
    fk_save_bytes(state, FK_LIT(""));
    fk_save_number(state, stream->dialect);
    fk_save_number(state, stream->by_pattern);
    fk_save_number(state, stream->inputs->count);
    for (size_t i = 0; i < stream->inputs->count; i++)
        fk_save_bytes(state, subscription_name(&stream->inputs->subscriptions[i]));

    fk_save_bytes(state, fk_text(stream->page_origin));
    fk_save_bytes(state, fk_text(seed.address));
    for (const struct input *input = stream->inputs; input; input = input->next)
        save_input(input, state);
    return 0;
}

static void copy_text(char *out, size_t size, fk_bytes text)
{
    snprintf(out, size, "%.*s", (int)text.len, text.len ? text.ptr : "");
}

/* `node` is the address at which it listens for messages, or empty for the usual one. */
static struct stream *new_stream(const struct principal *principal, const struct answer *answer,
                                 struct interest interest, fk_bytes page_origin, fk_bytes node)
{
    struct stream *stream = fk_alloc(sizeof *stream + page_origin.len + 1);
    char address[ADDRESS_SIZE];

    if (!stream)
        return NULL;
    *stream = (struct stream){
        .holder = { .wake = { .run = review, .arg = stream }, .save = save },
        .principal = principal,
        .client = answer->client,
        .origin = answer->origin,
        .id = answer->id,
        .dialect = (uint8_t)interest.dialect,
        .by_pattern = interest.by_pattern,
    };
    copy_text(stream->page_origin, page_origin.len + 1, page_origin);
    fk_gauge_add(&gateway_metrics[METRIC_STREAMS], 1);

    copy_text(address, sizeof address, node);
    bool is_whole = add_input(
        stream, pubsub_subscriber(principal->pubsub, SUBSCRIBER_MESSAGES, address), interest.count);
    for (size_t i = 0; is_whole && i < interest.count; i++) {
        fk_bytes name = fk_restore_bytes(&interest.names);
        stream->wants_keyspace |=
            !principal->read_only && channel_may_be_keyspace(name, interest.by_pattern);
        is_whole = subscribe(stream->inputs, name);
    }
    if (!is_whole) {
        destroy(stream);
        return NULL;
    }
    stream->knows_masters = !stream->wants_keyspace;
    session_hold(stream->client, &stream->holder, true);
    wake(stream);
    return stream;
}

static bool admit(const struct principal *principal, struct interest interest, struct error *why)
{
    for (size_t i = 0; i < interest.count; i++)
        if (!policy_check_subscription(principal, fk_restore_bytes(&interest.names), why))
            return false;
    return true;
}

bool stream_start(const struct principal *principal, const struct answer *answer,
                  const fk_http_request *request, struct error *why)
{
    const fk_bytes *origin =
        cors_admits(answer->origin) ? fk_http_find_header(request, FK_LIT("origin")) : NULL;
    struct interest interest = { 0 };
    fk_buf names = { 0 };
    bool started =
        interest_read(&interest, &names, request, why) && admit(principal, interest, why);

    if (started && fk_equal(request->method, FK_LIT("HEAD"))) {
        feed_begin(fk_ref_get(answer->client), answer->id, answer->origin);
        feed_send(fk_ref_get(answer->client), answer->id, FK_LIT(""), true);
    } else if (started && !new_stream(principal, answer, interest, origin ? *origin : FK_LIT(""),
                                      FK_LIT(""))) {
        started = error_no_memory(why);
    }
    fk_buf_clear(&names);
    return started;
}

static void claim_place(struct input *input, fk_bytes ticket)
{
    input->claim =
        claim_new(input->subscriber, ticket, &input->stream->holder.wake, report_gaps, input);
    if (!input->claim)
        report_gaps(input);
    else if (is_confirmed(input))
        claim_start(input->claim);
}

static void restore_masters(struct stream *stream, fk_saved inputs)
{
    char address[ADDRESS_SIZE];

    while (inputs.rest.len && !inputs.failed && stream->wants_keyspace) {
        copy_text(address, sizeof address, fk_restore_bytes(&inputs));

        struct input *input = add_master(
            stream, pubsub_subscriber(stream->principal->pubsub, SUBSCRIBER_KEYSPACE, address));
        if (!input)
            return;
        claim_place(input, fk_restore_bytes(&inputs));
    }
}

/* Takes the fields that follow the names. The configuration may have changed. */
static bool resume(const struct principal *principal, const struct answer *answer,
                   struct interest interest, fk_saved state, struct error *why)
{
    fk_bytes page_origin = fk_restore_bytes(&state);

    if (!principal)
        return error_set(why, ERROR_UNAUTHENTICATED, "the token is no longer valid");
    if (page_origin.len && !cors_admits(answer->origin))
        return error_set(why, ERROR_FORBIDDEN, "the origin is no longer allowed");
    if (!admit(principal, interest, why))
        return false;

    fk_redis_endpoint seed = seed_of(principal);
    bool has_same_nodes = fk_equal(fk_restore_bytes(&state), fk_text(seed.address));
    fk_bytes node = fk_restore_bytes(&state);
    struct stream *stream =
        new_stream(principal, answer, interest, page_origin, has_same_nodes ? node : FK_LIT(""));
    if (!stream)
        return error_set(why, ERROR_UNAVAILABLE, "the server has no memory for the stream");

    stream->phase = LIVE;
    await_heartbeat(stream, fk_ref_get(answer->client));
    claim_place(stream->inputs, fk_restore_bytes(&state));
    if (has_same_nodes)
        restore_masters(stream, state);
    return true;
}

void stream_restore(const struct principal *principal, const struct answer *answer, fk_saved state)
{
    struct interest interest = { 0 };
    struct error why;

    fk_restore_bytes(&state);
    interest.dialect = (enum dialect)fk_restore_number(&state);
    interest.by_pattern = fk_restore_number(&state);
    interest.count = fk_restore_number(&state);
    interest.names = state;
    for (size_t i = 0; i < interest.count; i++)
        fk_restore_bytes(&state);

    if (!resume(principal, answer, interest, state, &why))
        feed_end_with_error(fk_ref_get(answer->client), answer->id,
                            fk_restore_bytes(&interest.names), why.text);
}
