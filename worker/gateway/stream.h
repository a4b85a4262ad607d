/* /subscribe and /psubscribe: a response that carries Redis's messages for as long as it lasts. */
#ifndef WORKER_GATEWAY_STREAM_H
#define WORKER_GATEWAY_STREAM_H

#include "worker/gateway/client/grant.h"
#include "worker/gateway/protocol/answer.h"

#include <fyke/migration.h>

/* Answers the request, once Redis has confirmed its subscriptions. */
bool stream_start(const struct grant *grant, const struct answer *answer,
                  const fk_http_request *request, struct refusal *why);

/* Goes on with a stream that another worker saved, or ends it if it has no grant any more. */
void stream_restore(const struct grant *grant, const struct answer *answer, fk_saved state);

#endif
