/* Tokens, and what each one grants. */
#ifndef WORKER_GATEWAY_CLIENT_GRANT_H
#define WORKER_GATEWAY_CLIENT_GRANT_H

#include "worker/gateway/cache/tracker.h"
#include "worker/gateway/commands/scripts.h"
#include "worker/gateway/links/hub.h"
#include "worker/gateway/links/link_pool.h"

#include <fyke/http.h>

struct grant {
    fk_bytes token;
    bool read_only;
    bool is_fenced; /* other tokens have other databases, so it must stay inside its own */
    int database;
    struct backend *backend;
    struct link_pool *links;
    struct hub *hub;
    struct tracker *tracker; /* NULL without a cache */
    struct script_view scripts;
};

/* The grant of this token, or NULL. */
const struct grant *grant_match(const struct grant *grants, size_t count, fk_bytes token);

/* The grant whose token the request carries, or NULL. */
const struct grant *grant_find(const struct grant *grants, size_t count,
                               const fk_http_request *request, struct refusal *why);

/*
 * Decides on one entry of a translated request: a command, or an error in its place. Returns the
 * command's description, having filled in `frame`, or NULL. The backend must have its table.
 */
const struct command *grant_admit(const struct grant *grant, fk_bytes entry, struct frame *frame,
                                  struct refusal *why);

#endif
