#include "worker/gateway/links/relay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Redis cuts a subscriber that is 32 MiB behind, and the events of other relays count too. */
enum { MAX_HELD = 8 * 1024 * 1024 };

/* The first byte of each message on the channel. */
enum { MARKER = 'M', EVENTS = 'E', EVENTS_WITH_GAP = 'G' };

enum phase { OFFERING, OFFERED, JOINING, AWAITING_MARKER, AWAITING_EVENTS, DONE };

struct relay {
    struct subscription subscription;
    struct backend *backend;
    relay_done_fn *done;
    void *arg;
    enum phase phase;
    fk_buf held; /* after a byte for the kind of message */
    bool gap;
    fk_timer expiry;
};

static void finish(struct relay *relay, fk_bytes earlier, bool gap)
{
    if (relay->phase == DONE)
        return;
    relay->phase = DONE;
    relay->done(relay->arg, earlier, fk_skip(fk_buf_bytes(&relay->held), 1), gap || relay->gap);
}

static void give_up(void *arg)
{
    struct relay *relay = arg;

    finish(relay, FK_LIT(""), relay->phase != OFFERED);
}

/* The relay may be gone by now. If the message did not get through, the other end expires. */
static void on_published(void *loop, int err, fk_bytes reply)
{
    (void)err;
    (void)reply;
    fk_loop_release(loop);
}

static void publish(struct relay *relay, fk_bytes payload)
{
    fk_bytes words[] = { FK_LIT("PUBLISH"), subscription_name(&relay->subscription), payload };
    fk_loop *loop = relay->backend->loop;
    fk_buf command = { 0 };

    fk_resp_put_command(&command, words, 3);
    if (!command.failed &&
        backend_send(relay->backend, on_published, loop, fk_buf_bytes(&command), 1) == 0)
        fk_loop_hold(loop);
    fk_buf_clear(&command);
}

static void on_confirmed(struct subscription *subscription)
{
    struct relay *relay = subscription->owner;

    if (relay->phase == OFFERING) {
        relay->phase = OFFERED;
    } else if (relay->phase == JOINING) {
        relay->phase = AWAITING_MARKER;
        publish(relay, fk_view(&(char){ MARKER }, 1));
    } else {
        give_up(relay);
    }
}

static void on_failed(struct subscription *subscription, const struct refusal *why)
{
    (void)why;
    give_up(subscription->owner);
}

static void on_message(struct subscription *subscription, struct message *message)
{
    struct relay *relay = subscription->owner;
    char kind = (char)(message->payload.len ? message->payload.ptr[0] : '\0');

    if (kind == MARKER && relay->phase == OFFERED) {
        relay->held.start[0] = relay->gap ? EVENTS_WITH_GAP : EVENTS;
        publish(relay, fk_buf_bytes(&relay->held));
        finish(relay, FK_LIT(""), false);
    } else if (kind == MARKER && relay->phase == AWAITING_MARKER) {
        relay->phase = AWAITING_EVENTS;
    } else if ((kind == EVENTS || kind == EVENTS_WITH_GAP) && relay->phase == AWAITING_EVENTS) {
        finish(relay, fk_skip(message->payload, 1), kind == EVENTS_WITH_GAP);
    }
}

static const struct subscription_events events = { on_confirmed, on_failed, on_message };

static void renew(struct relay *relay)
{
    fk_timer_start(relay->backend->loop, &relay->expiry, relay->backend->options.timeout);
}

static struct relay *new_relay(struct hub *hub, fk_bytes channel, enum phase phase,
                               relay_done_fn *done, void *arg)
{
    struct relay *relay = fk_alloc(sizeof *relay);
    if (!relay)
        return NULL;

    *relay = (struct relay){
        .subscription = { .events = &events, .owner = relay },
        .backend = hub->backend,
        .done = done,
        .arg = arg,
        .phase = phase,
        .expiry = { .run = give_up, .arg = relay },
    };
    fk_buf_put(&relay->held, FK_LIT(" "));
    if (relay->held.failed || !hub_subscribe(hub, &relay->subscription, channel, false)) {
        fk_buf_clear(&relay->held);
        fk_free(relay);
        return NULL;
    }
    fk_loop_hold(hub->backend->loop);
    renew(relay);
    if (subscription_is_confirmed(&relay->subscription))
        on_confirmed(&relay->subscription); /* the client has come back to the same worker */
    return relay;
}

struct relay *relay_offer(struct hub *hub, relay_done_fn *done, void *arg)
{
    char channel[sizeof PRIVATE_CHANNEL + 32];
    uint64_t unique[2];

    arc4random_buf(unique, sizeof unique);
    snprintf(channel, sizeof channel, PRIVATE_CHANNEL "%016" PRIx64 "%016" PRIx64, unique[0],
             unique[1]);
    return new_relay(hub, fk_text(channel), OFFERING, done, arg);
}

int relay_channel(struct relay *relay, fk_bytes *channel)
{
    if (relay->phase != OFFERED)
        return -EAGAIN;
    renew(relay);
    *channel = subscription_name(&relay->subscription);
    return 0;
}

struct relay *relay_take_up(struct hub *hub, fk_bytes channel, relay_done_fn *done, void *arg)
{
    return new_relay(hub, channel, JOINING, done, arg);
}

void relay_hold(struct relay *relay, fk_bytes event)
{
    size_t len = fk_buf_len(&relay->held);

    if (relay->phase != OFFERED && relay->phase != AWAITING_EVENTS)
        return;
    if (len + event.len <= MAX_HELD)
        fk_buf_put(&relay->held, event);
    relay->gap |= fk_buf_len(&relay->held) == len;
}

void relay_free(struct relay *relay)
{
    hub_unsubscribe(&relay->subscription);
    fk_timer_cancel(relay->backend->loop, &relay->expiry);
    fk_loop_release(relay->backend->loop);
    fk_buf_clear(&relay->held);
    fk_free(relay);
}
