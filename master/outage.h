/*
 * Detects an outage: a time in which no worker can take a connection. The master then logs the
 * cause and publishes it in the metrics segment. It also answers the admin listener itself, so that
 * a health probe gets 503 instead of hanging.
 */
#ifndef MASTER_OUTAGE_H
#define MASTER_OUTAGE_H

#include "lib/net/accept.h"
#include "master/workers/dispatch.h"
#include "master/workers/supervisor.h"

/* It starts zeroed, and must outlive the loop. */
typedef struct {
    fk_time failing_since; /* 0 while some worker can take a connection */
    const char *cause;     /* set once that has lasted for a second; or NULL */
    fk_stage pipeline[2];
    fk__listener_config listener_config;
    unsigned answering; /* admin connections that the master has open */
} fk__outage;

/* Between turns: updates `cause`. Returns when to call again, or FK_NEVER. */
fk_time fk__outage_check(fk__outage *outage, const fk__supervisor *supervisor, bool starting,
                         fk_time now);

/*
 * During an outage: takes the admin listener's new connections from the dispatcher, and answers
 * them with 503. Returns whether the master has room for more of them.
 */
bool fk__outage_answer(fk__outage *outage, fk_loop *loop, fk__dispatcher *dispatcher,
                       uint32_t admin_id);

#endif
