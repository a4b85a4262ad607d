/* One Redis, as a worker sees it: the link that all clients share, and what the server offers. */
#ifndef WORKER_GATEWAY_BACKEND_H
#define WORKER_GATEWAY_BACKEND_H

#include "worker/gateway/refusal.h"
#include "worker/gateway/table.h"

#include <fyke/redis.h>

struct backend_options {
    const char *url;
    fk_time timeout;
    fk_option_list allowed; /* administrative commands */
};

/* Others only read the fields. */
struct backend {
    struct backend_options options;
    fk_loop *loop;
    fk_redis *redis; /* NULL once closed */

    /* Learnt on each new link. The table may be replaced whenever the loop runs. */
    struct table *table;
    bool can_transact;
    bool is_cluster;
    struct refusal obstacle; /* why there is no table, if its status is not 0 */
    int answers_due;
    fk_time asked_at;
};

/* Starts to connect. Returns 0 or -errno. */
int backend_open(struct backend *backend, fk_loop *loop, const struct backend_options *options);

/* Fails the commands under way, and all later ones. */
void backend_close(struct backend *backend);

/* As fk_redis_send(). */
int backend_send(struct backend *backend, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
                 size_t count);

/*
 * For when there is no table: calls `done` once after an attempt to learn it, or with an error.
 * Returns 0 or -errno.
 */
int backend_await_table(struct backend *backend, fk_redis_frame_fn *done, void *arg);

/* What was learnt may be out of date: asks again, unless that was done a moment ago. */
void backend_doubt(struct backend *backend);

/* Puts an error of any of the above into words. */
void backend_explain(const struct backend *backend, int err, struct refusal *why);

#endif
