/* Tokens, and what each one grants. */
#ifndef WORKER_GATEWAY_CORE_PRINCIPAL_H
#define WORKER_GATEWAY_CORE_PRINCIPAL_H

#include "worker/gateway/core/scripts.h"
#include "worker/gateway/redis/cache/tracker.h"
#include "worker/gateway/redis/link_pool.h"
#include "worker/gateway/redis/pubsub.h"

#include <fyke/http.h>

struct principal {
    fk_bytes token;
    bool read_only;
    bool is_fenced; /* other tokens have other databases, so it must stay inside its own */
    int database;
    struct backend *backend;
    struct link_pool *links;
    struct pubsub *pubsub;
    struct tracker *tracker; /* NULL without a cache */
    struct script_view scripts;
};

/* The grant of this token, or NULL. */
const struct principal *principal_match(const struct principal *principals, size_t count,
                                        fk_bytes token);

/* The grant whose token the request carries, or NULL. */
const struct principal *principal_find(const struct principal *principals, size_t count,
                                       const fk_http_request *request, struct error *why);

#endif
