/* /subscribe and /psubscribe: a response that carries Redis's messages for as long as it lasts. */
#ifndef WORKER_GATEWAY_CORE_STREAM_H
#define WORKER_GATEWAY_CORE_STREAM_H

#include "worker/gateway/core/principal.h"
#include "worker/gateway/http/response.h"

#include <fyke/migration.h>

/* Answers the request, once Redis has confirmed its subscriptions. */
bool stream_start(const struct principal *principal, const struct answer *answer,
                  const fk_http_request *request, struct error *why);

/* Goes on with a stream that another worker saved, or ends it if it has no grant any more. */
void stream_restore(const struct principal *principal, const struct answer *answer, fk_saved state);

#endif
