/*
 * A fan-out splits commands among the masters, and merges the replies. It takes commands that may
 * be in flight together: consecutive commands with keys, consecutive commands that any node can
 * run, or a single command of another kind.
 */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_FAN_OUT_H
#define WORKER_GATEWAY_REDIS_CLUSTER_FAN_OUT_H

#include "worker/gateway/redis/cluster_scan.h"
#include "worker/gateway/redis/slot_request.h"

/* The caller sets the first group of fields and zeroes the rest. */
struct fan_out {
    struct slot_map *map;
    fk_task *on_done;

    const struct cluster_route *routes;
    size_t route_count;
    size_t pending; /* slot requests, or a fetch of the map */

    /* Either is the result of all its commands, when none was sent. */
    int err;
    const char *error_reply;

    struct fragment *fragments;
    size_t fragment_count;
    struct slot_request *requests;
    size_t request_count;
    struct scan scan;
    fk_buf rewritten; /* commands, or their beginnings, that the fragments point to */
};

/* Starts as many of the routes as go together, at least one. Queues `on_done` when they end. */
void fan_out_start(struct fan_out *fan_out, const struct cluster_route *routes, size_t count);

/* Once the slot map is closed, ends the requests that are left. */
void fan_out_cancel(struct fan_out *fan_out);

/* Calls `done` for each command, and clears the fan-out. Returns how many routes it had. */
size_t fan_out_finish(struct fan_out *fan_out, fk_redis_frame_fn *done, void *arg);

#endif
