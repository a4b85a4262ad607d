/* Which worker gets a connection. */
#ifndef MASTER_WORKERS_POLICY_H
#define MASTER_WORKERS_POLICY_H

#include "master/workers/member.h"

#include <fyke/address.h>

/* A hash of the peer's host, or 0 if it has none. */
uint64_t fk__source_of(const fk_address *peer);

/* Chooses a worker with room in its outbox, or NULL if the connection has to wait. */
fk__member *fk__policy_choose(int policy, fk__members *members, const fk__handoff *handoff);

#endif
