/*
 * Detects an outage: a time in which no worker can take a connection. The master then logs the
 * cause and publishes it in the metrics segment. It also answers the admin listener itself, so that
 * a health probe gets 503 instead of hanging.
 */
#ifndef MASTER_HEALTH_H
#define MASTER_HEALTH_H

#include "lib/net/accept.h"
#include "master/workers/dispatch.h"
#include "master/workers/supervisor.h"

/* It starts zeroed, and must outlive the loop. */
typedef struct {
    fk_time failing_since; /* 0 while some worker can take a connection */
    const char *outage;    /* the cause, once it has lasted for a second; or NULL */
    fk_stage pipeline[2];
    fk__listener_config listener_config;
    unsigned answering; /* admin connections that the master has open */
} fk__health;

/* Between turns: updates `outage`. Returns when to call again, or FK_NEVER. */
fk_time fk__health_check(fk__health *health, const fk__supervisor *supervisor, bool starting);

/*
 * During an outage: takes the admin listener's new connections from the dispatcher, and answers
 * them with 503. Returns whether the master has room for more of them.
 */
bool fk__health_answer(fk__health *health, fk_loop *loop, fk__dispatcher *dispatcher,
                       uint32_t admin_id);

#endif
