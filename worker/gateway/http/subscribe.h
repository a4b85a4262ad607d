/* What a request for an event stream subscribes to. */
#ifndef WORKER_GATEWAY_HTTP_SUBSCRIBE_H
#define WORKER_GATEWAY_HTTP_SUBSCRIBE_H

#include "worker/gateway/http/event.h"
#include "worker/gateway/redis/error.h"

#include <fyke/http.h>
#include <fyke/migration.h>

struct interest {
    enum dialect dialect;
    bool by_pattern;
    size_t count;
    fk_saved names; /* each as fk_save_bytes() writes it */
};

/* Whether the request is for /subscribe or /psubscribe. */
bool interest_is_declared(const fk_http_request *request);

/* Fills in a zeroed interest, whose names then lie in `names`. */
bool interest_read(struct interest *interest, fk_buf *names, const fk_http_request *request,
                   struct error *why);

#endif
