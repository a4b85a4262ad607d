/*
 * Carries out an order. Its commands go to Redis in rounds, so that a client has a bounded number
 * in flight, and the next round waits until the client reads. If its client leaves, a job runs on
 * to its end or its first blocking command. Between rounds, a pipeline can move to another worker.
 */
#ifndef WORKER_GATEWAY_CORE_JOB_H
#define WORKER_GATEWAY_CORE_JOB_H

#include "worker/gateway/core/principal.h"
#include "worker/gateway/http/request.h"

#include <fyke/migration.h>

/* Takes over the order and the answer. Returns false, having taken neither, without memory. */
bool job_start(const struct principal *principal, const struct order *order,
               const struct answer *answer);

/*
 * Goes on with a job that another worker saved, and takes over the answer. Without a grant, or
 * without memory, each command that is left gets an error.
 */
void job_restore(const struct principal *principal, struct answer *answer, fk_saved state);

#endif
