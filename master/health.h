/*
 * Whether any worker can take a connection. While none can, the master logs why, reports it in the
 * census, and answers the admin listener itself.
 */
#ifndef MASTER_HEALTH_H
#define MASTER_HEALTH_H

#include "lib/net/accept.h"
#include "master/listeners/endpoints.h"
#include "master/workers/crew.h"

/* It starts zeroed, and must outlive the loop. */
typedef struct {
    fk_time failing_since; /* 0 while a worker can */
    const char *outage;    /* the cause, once that has lasted for a while; or NULL */
    fk_stage pipeline[2];
    fk__listener_config listener_config;
    unsigned answering; /* connections */
} fk__health;

/* Between turns. Returns when it next has to look, or FK_NEVER. */
fk_time fk__health_check(fk__health *health, const fk__crew *crew, bool starting);

/* During an outage, takes the new connections of `admin` from the dispatcher, and gives them 503.
 */
void fk__health_answer(fk__health *health, fk_loop *loop, fk__endpoint *admin,
                       fk__dispatcher *dispatcher);

#endif
