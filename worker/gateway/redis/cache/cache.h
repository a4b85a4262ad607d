/* The read cache, in front of the shared link of one backend. docs/cache.md has its guarantees. */
#ifndef WORKER_GATEWAY_REDIS_CACHE_CACHE_H
#define WORKER_GATEWAY_REDIS_CACHE_CACHE_H

#include "worker/gateway/redis/cache/tracker.h"

/* The reply to a GET or MGET whose keys are all cached, which the caller must drop; or nothing. */
fk_bytes cache_look_up(struct tracker *tracker, const struct command *command, struct frame frame);

/*
 * As backend_send(). Before each reply is passed on, what the command read is cached, and what it
 * may have written is invalidated. So a client that has the reply to a write sees it on any worker.
 */
int cache_send(struct tracker *tracker, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
               size_t count);

/* Invalidates what a blocking command may have written. Call it when the command has ended. */
void cache_note_ended(struct tracker *tracker, fk_bytes command);

#endif
