#include "worker/gateway/stream.h"

#include "worker/gateway/client/lane.h"
#include "worker/gateway/links/relay.h"
#include "worker/gateway/meters/meters.h"
#include "worker/gateway/protocol/feed.h"
#include "worker/gateway/protocol/interest.h"
#include "worker/gateway/protocol/saved.h"

#include <fyke/socket.h>

#include <errno.h>
#include <stdio.h>

#define HEARTBEAT FK_SECONDS(15)

enum phase { OPENING, ARRIVING, LIVE, ENDED };

struct stream {
    struct holder holder;
    const struct grant *grant;
    fk_ref client;
    const char *origin;
    struct relay *relay; /* from the old worker while ARRIVING; otherwise to the next one */
    fk_time next_heartbeat;
    uint32_t id;
    uint32_t count;
    uint8_t phase;
    uint8_t dialect;
    bool by_pattern;
    bool relay_is_done;
    bool relay_is_refused;
    struct subscription subscriptions[];
};

static fk_loop *loop_of(const struct stream *stream)
{
    return stream->grant->backend->loop;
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

static void end(struct stream *stream, const struct refusal *why)
{
    struct answer answer = { .client = stream->client, .id = stream->id, .origin = stream->origin };
    fk_ctx *ctx = open_client(stream);
    enum phase phase = stream->phase;

    stream->phase = ENDED;
    if (phase == OPENING) {
        answer_refuse(&answer, why);
        answer_finish(&answer);
    } else if (phase != ENDED && ctx) {
        feed_end_with_error(ctx, stream->id, subscription_name(stream->subscriptions), why->text);
    }
    wake(stream);
}

static void end_because(struct stream *stream, const char *reason)
{
    struct refusal why;

    refuse(&why, 503, "%s", reason);
    end(stream, &why);
}

/* An empty event is one that found no memory. */
static void emit(struct stream *stream, fk_bytes event)
{
    fk_ctx *ctx = open_client(stream);

    if (stream->phase == ARRIVING || (stream->relay && !ctx))
        relay_hold(stream->relay, event);
    else if (stream->phase != LIVE || !ctx)
        return;
    else if (event.len == 0)
        end_because(stream, "the server has no memory for a message");
    else if (fk_queued_output(ctx) > stream->grant->hub->max_backlog)
        end_because(stream, "the stream is read too slowly, and ends here");
    else
        feed_send(ctx, stream->id, event, false);
}

static void emit_about(const struct subscription *subscription, const char *kind, const char *text)
{
    fk_buf event = { 0 };

    event_put(&event, kind, subscription_name(subscription), text);
    emit(subscription->owner, event.failed ? FK_LIT("") : fk_buf_bytes(&event));
    fk_buf_clear(&event);
}

static void await_heartbeat(struct stream *stream, fk_ctx *ctx)
{
    stream->next_heartbeat = fk_loop_now(loop_of(stream)) + HEARTBEAT;
    fk_set_deadline(ctx, HEARTBEAT);
}

static void open_if_ready(struct stream *stream)
{
    fk_ctx *ctx = open_client(stream);

    if (stream->phase != OPENING || !ctx || lane_of(stream->client)->in_flight > 0)
        return;
    for (size_t i = stream->count; i > 0; i--)
        if (!subscription_is_confirmed(&stream->subscriptions[i - 1]))
            return;

    stream->phase = LIVE;
    feed_begin(ctx, stream->id, stream->origin);
    await_heartbeat(stream, ctx);
    for (uint32_t i = 0; i < stream->count; i++) {
        char count[sizeof "4294967295"];
        snprintf(count, sizeof count, "%u", i + 1);
        emit_about(&stream->subscriptions[i], stream->by_pattern ? "psubscribe" : "subscribe",
                   count);
    }
}

static void report_gap(struct subscription *subscription)
{
    emit_about(subscription, "error",
               "the subscription was renewed; messages may have been missed");
}

/* The others will report theirs when they are confirmed. */
static void report_gaps(struct stream *stream)
{
    for (size_t i = 0; i < stream->count; i++)
        if (subscription_is_confirmed(&stream->subscriptions[i]))
            report_gap(&stream->subscriptions[i]);
}

static void on_confirmed(struct subscription *subscription)
{
    struct stream *stream = subscription->owner;

    if (stream->phase == OPENING)
        open_if_ready(stream);
    else
        report_gap(subscription);
}

static void on_failed(struct subscription *subscription, const struct refusal *why)
{
    struct stream *stream = subscription->owner;

    if (stream->phase == OPENING || why->status < 500)
        end(stream, why);
}

static void on_message(struct subscription *subscription, struct message *message)
{
    struct stream *stream = subscription->owner;

    emit(stream, message_event(message, stream->dialect));
}

static const struct subscription_events events = { on_confirmed, on_failed, on_message };

static void destroy(struct stream *stream)
{
    lane_hold(stream->client, &stream->holder, false);
    fk_task_cancel(&stream->holder.wake);
    if (stream->relay)
        relay_free(stream->relay);
    for (size_t i = 0; i < stream->count; i++)
        hub_unsubscribe(&stream->subscriptions[i]);
    fk_free(stream);
    fk_gauge_add(&meters[METER_STREAMS], -1);
}

/* A stream whose client has moved on lives until its relay is done. */
static void review(void *arg)
{
    struct stream *stream = arg;
    fk_ctx *ctx = open_client(stream);
    const struct lane *lane = lane_of(stream->client);

    if (stream->relay_is_done) {
        relay_free(stream->relay);
        stream->relay = NULL;
        stream->relay_is_done = false;
    }
    if (stream->phase == ENDED || (!ctx && (!stream->relay || stream->phase == ARRIVING))) {
        destroy(stream);
    } else if (!ctx) {
        return;
    } else if (lane->hung_up || lane->draining) {
        end_because(stream, lane->hung_up ? "the client closed its side"
                                          : "the server is closing the stream");
    } else if (stream->phase == OPENING) {
        open_if_ready(stream);
    } else if (fk_loop_now(loop_of(stream)) >= stream->next_heartbeat) {
        feed_send(ctx, stream->id, FK_LIT(":\n\n"), false);
        fk_flush(ctx); /* or thousands that are due together would each hold a buffer */
        await_heartbeat(stream, ctx);
    }
}

static void on_relay_done(void *arg, fk_bytes earlier, fk_bytes later, bool gap)
{
    struct stream *stream = arg;

    stream->relay_is_done = true;
    wake(stream);
    if (stream->phase != ARRIVING) {
        stream->relay_is_refused = gap;
        return;
    }
    stream->phase = LIVE;
    if (earlier.len)
        emit(stream, earlier);
    if (later.len)
        emit(stream, later);
    if (gap)
        report_gaps(stream);
}

static int save(void *arg, fk_buf *state)
{
    struct stream *stream = arg;
    fk_bytes channel = FK_LIT("");

    if (stream->phase != LIVE || stream->relay_is_done)
        return -EAGAIN;
    if (!stream->relay && !stream->relay_is_refused)
        stream->relay = relay_offer(stream->grant->hub, on_relay_done, stream);
    if (stream->relay && relay_channel(stream->relay, &channel) < 0)
        return -EAGAIN;

    saved_put_head(state, SAVED_STREAM, stream->grant->token, &(struct answer){ .id = stream->id });
    fk_save_bytes(state, channel);
    fk_save_number(state, stream->dialect);
    fk_save_number(state, stream->by_pattern);
    fk_save_number(state, stream->count);
    for (size_t i = 0; i < stream->count; i++)
        fk_save_bytes(state, subscription_name(&stream->subscriptions[i]));
    return 0;
}

static bool subscribe(struct stream *stream, fk_bytes name)
{
    struct subscription *subscription = &stream->subscriptions[stream->count];

    *subscription = (struct subscription){ .events = &events, .owner = stream };
    if (!hub_subscribe(stream->grant->hub, subscription, name, stream->by_pattern))
        return false;

    const struct subscription *previous = LIST_NEXT(subscription, among_topic);
    if (previous && previous->owner == stream)
        hub_unsubscribe(subscription); /* it was named twice */
    else
        stream->count++;
    return true;
}

static struct stream *new_stream(const struct grant *grant, const struct answer *answer,
                                 struct interest interest, enum phase phase)
{
    struct stream *stream = fk_alloc(sizeof *stream + interest.count * sizeof(struct subscription));
    if (!stream)
        return NULL;

    *stream = (struct stream){
        .holder = { .wake = { .run = review, .arg = stream }, .save = save },
        .grant = grant,
        .client = answer->client,
        .origin = answer->origin,
        .id = answer->id,
        .phase = (uint8_t)phase,
        .dialect = (uint8_t)interest.dialect,
        .by_pattern = interest.by_pattern,
    };
    fk_gauge_add(&meters[METER_STREAMS], 1);
    for (size_t i = 0; i < interest.count; i++) {
        if (!subscribe(stream, fk_restore_bytes(&interest.names))) {
            destroy(stream);
            return NULL;
        }
    }
    lane_hold(stream->client, &stream->holder, true);
    wake(stream);
    return stream;
}

bool stream_start(const struct grant *grant, const struct answer *answer,
                  const fk_http_request *request, struct refusal *why)
{
    struct interest interest = { 0 };
    fk_buf names = { 0 };
    bool started = interest_read(&interest, &names, request, why);

    if (started && fk_equal(request->method, FK_LIT("HEAD"))) {
        feed_begin(fk_ref_get(answer->client), answer->id, answer->origin);
        feed_send(fk_ref_get(answer->client), answer->id, FK_LIT(""), true);
    } else if (started && !new_stream(grant, answer, interest, OPENING)) {
        started = refuse_for_memory(why);
    }
    fk_buf_clear(&names);
    return started;
}

void stream_restore(const struct grant *grant, const struct answer *answer, fk_saved state)
{
    fk_bytes channel = fk_restore_bytes(&state);
    struct interest interest = { .dialect = (enum dialect)fk_restore_number(&state) };

    interest.by_pattern = fk_restore_number(&state);
    interest.count = fk_restore_number(&state);
    interest.names = state;

    struct stream *stream = grant ? new_stream(grant, answer, interest, LIVE) : NULL;
    if (!stream) {
        feed_end_with_error(fk_ref_get(answer->client), answer->id, fk_restore_bytes(&state),
                            grant ? "the server has no memory for the stream"
                                  : "the token is no longer valid");
        return;
    }
    await_heartbeat(stream, fk_ref_get(answer->client));
    stream->relay = channel.len ? relay_take_up(grant->hub, channel, on_relay_done, stream) : NULL;
    if (stream->relay)
        stream->phase = ARRIVING;
    else
        report_gaps(stream);
}
