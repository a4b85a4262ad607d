/* Which channels a token may hear and publish on, and how large a message may be. */
#ifndef WORKER_GATEWAY_CLIENT_PUBSUB_H
#define WORKER_GATEWAY_CLIENT_PUBSUB_H

#include "worker/gateway/client/grant.h"

/* For each message, since a pattern may match any channel. */
bool pubsub_may_hear(const struct grant *grant, struct channel channel);

/* Refuses a channel, or a pattern, from which the token would hear nothing. */
bool pubsub_admit_subscription(const struct grant *grant, fk_bytes name, struct refusal *why);

/* Decides on PUBLISH or SPUBLISH. */
bool pubsub_admit_publish(const struct grant *grant, struct frame frame, struct refusal *why);

/* Decides on admitted commands together, since Redis sends no message until all have run. */
bool pubsub_admit_transaction(const struct grant *grant, fk_bytes commands, struct refusal *why);

#endif
