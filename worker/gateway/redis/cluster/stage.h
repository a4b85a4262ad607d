/*
 * Commands that may be under way together: neighbours that have keys, neighbours that any node can
 * run, or one other command. A stage cuts them into parts, and sends an errand for each slot.
 */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_STAGE_H
#define WORKER_GATEWAY_REDIS_CLUSTER_STAGE_H

#include "worker/gateway/redis/cluster/errand.h"
#include "worker/gateway/redis/cluster/plan.h"
#include "worker/gateway/redis/cluster/scan.h"

/* The caller sets the first group of fields and zeroes the rest. */
struct stage {
    struct topology *topology;
    bool *can_transact;
    fk_task *on_done;

    const struct plan *plans;
    size_t plan_count;
    size_t pending; /* errands, or a fetch of the map */
    int err;        /* of all its commands, if none was sent */
    const char *refusal;
    struct part *parts;
    size_t part_count;
    struct errand *errands;
    size_t errand_count;
    struct scan scan;
    fk_buf rewritten; /* commands, or their beginnings, that the parts point to */
};

/* Starts as many of the plans as go together, at least one. `on_done` is queued when they are. */
void stage_start(struct stage *stage, const struct plan *plans, size_t count);

/* Once the topology is closed, makes the stage done. */
void stage_cancel(struct stage *stage);

/* Calls `done` for each command, and clears the stage. Returns how many plans it had. */
size_t stage_finish(struct stage *stage, fk_redis_frame_fn *done, void *arg);

#endif
