/*
 * Carries a stream's place in Redis's messages from one worker to the next, through a private
 * channel that both hear.
 *
 *   1. The old worker subscribes to the channel, passes the client on, and holds its events.
 *   2. The new worker subscribes to everything, then publishes a marker on the channel.
 *   3. What came before the marker is the old worker's: it publishes the events that it held.
 *   4. What comes after it is the new worker's, which holds it until those have arrived.
 */
#ifndef WORKER_GATEWAY_LINKS_RELAY_H
#define WORKER_GATEWAY_LINKS_RELAY_H

#include "worker/gateway/links/hub.h"

/* One worker's end. */
struct relay;

/*
 * Called once, when the relay has no more to do; it must not free the relay. The new worker is
 * given the events that its client is owed, and whether some are missing. For the old one, `gap`
 * means that Redis would not have the channel.
 */
typedef void relay_done_fn(void *arg, fk_bytes earlier, fk_bytes later, bool gap);

/* The old worker's end, which keeps the worker from exiting. NULL without memory. */
struct relay *relay_offer(struct hub *hub, relay_done_fn *done, void *arg);

/* Returns 0 and the channel, with time renewed for it to be taken up; or -EAGAIN until then. */
int relay_channel(struct relay *relay, fk_bytes *channel);

/* The new worker's end, made after the stream's own subscriptions. NULL without memory. */
struct relay *relay_take_up(struct hub *hub, fk_bytes channel, relay_done_fn *done, void *arg);

/* Takes an event that the client cannot be sent yet, or any more. An empty one was lost. */
void relay_hold(struct relay *relay, fk_bytes event);

void relay_free(struct relay *relay);

#endif
