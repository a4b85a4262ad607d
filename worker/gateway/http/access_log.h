/* What the access log shows of a request, whose path and query hold keys, values and tokens. */
#ifndef WORKER_GATEWAY_HTTP_ACCESS_LOG_H
#define WORKER_GATEWAY_HTTP_ACCESS_LOG_H

#include "worker/gateway/core/gateway.h"

/* Its endpoint, the name of its command if a Redis has listed that, or nothing. It is lent. */
fk_bytes label_request(const struct gateway *gateway, const fk_http_request *request);

#endif
