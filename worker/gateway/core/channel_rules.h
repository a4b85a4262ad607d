/* Which channels a token may hear and publish on, and how large a message may be. */
#ifndef WORKER_GATEWAY_CORE_CHANNEL_RULES_H
#define WORKER_GATEWAY_CORE_CHANNEL_RULES_H

#include "worker/gateway/core/principal.h"

/* For each message, since a pattern may match any channel. */
bool channel_may_receive(const struct principal *principal, struct channel_info channel);

/* Refuses a channel, or a pattern, from which the token would hear nothing. */
bool channel_check_subscription(const struct principal *principal, fk_bytes name,
                                struct error *why);

/* Decides on PUBLISH or SPUBLISH. */
bool channel_admit_publish(const struct principal *principal, struct frame frame,
                           struct error *why);

/* Decides on admitted commands together, since Redis sends no message until all have run. */
bool channel_admit_transaction(const struct principal *principal, fk_bytes commands,
                               struct error *why);

#endif
