/*
 * Carries streams' places in the messages of one link from one worker to the next. Both listen at
 * the same server, and so hear the same order.
 *
 *   1. The old worker passes each client on with a ticket. It writes the messages that those
 *      streams miss into a journal, once for all of them.
 *   2. The new worker subscribes, then publishes a marker with the tickets that it has by then.
 *   3. What came before the marker is the old worker's: it publishes that part of the journal.
 *   4. What comes after it is the new worker's, which holds it until that part has been replayed.
 *
 * Markers and replies carry a secret that only tickets have, so no script can forge one.
 */
#ifndef WORKER_GATEWAY_REDIS_HANDOVER_H
#define WORKER_GATEWAY_REDIS_HANDOVER_H

#include "worker/gateway/redis/subscriber.h"

/* The old worker's end for one stream. It keeps the worker from exiting. */
struct ticket;

enum ticket_state {
    TICKET_PENDING, /* Redis is yet to confirm the journal's channel */
    TICKET_VALID,
    TICKET_REFUSED, /* the stream has to move without one */
    TICKET_DONE,    /* it was claimed, or has expired */
};

/* Queues `wake` whenever the state changes. NULL without memory. */
struct ticket *ticket_new(struct subscriber *subscriber, fk_task *wake);
enum ticket_state ticket_state(const struct ticket *ticket);

/* Appends a valid ticket, for the stream's place as of now. */
void ticket_save(struct ticket *ticket, fk_buf *out);

/* Takes a message that came after the client had left. */
void ticket_record(struct ticket *ticket, const struct message *message);

/* Takes NULL too. */
void ticket_free(struct ticket *ticket);

/* The new worker's end for one stream. */
struct claim;

/* Called if some of the stream's messages are lost, at their place. It must not free the claim. */
typedef void claim_gap_fn(void *arg);

/* Queues `wake` when it is over. NULL without memory, or if `ticket` is none. */
struct claim *claim_new(struct subscriber *subscriber, fk_bytes ticket, fk_task *wake,
                        claim_gap_fn *on_gap, void *arg);

/* Says that Redis has confirmed all of the stream's subscriptions. */
void claim_start(struct claim *claim);
bool claim_has_started(const struct claim *claim);
bool claim_is_done(const struct claim *claim);

/*
 * Whether a message is the stream's next. If not, it is replayed later, or was not meant for this
 * stream. `claim` is NULL for a stream that has none.
 */
bool claim_should_deliver(struct claim *claim, const struct message *message);

/* Takes NULL too. */
void claim_free(struct claim *claim);

#endif
