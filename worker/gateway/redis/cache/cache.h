/* The read cache, as a job sees it: in front of one backend's shared link. */
#ifndef WORKER_GATEWAY_REDIS_CACHE_CACHE_H
#define WORKER_GATEWAY_REDIS_CACHE_CACHE_H

#include "worker/gateway/redis/cache/tracker.h"

/* Redis's reply to a GET or MGET whose keys are all in the cache, kept. Otherwise it is empty. */
fk_bytes cache_look_up(struct tracker *tracker, const struct command *command, struct frame frame);

/*
 * As backend_send(). Before each reply is handed on, what it read is added to the cache, and what
 * it may have written is invalidated: so whoever hears of a write can read it on any worker.
 */
int cache_send(struct tracker *tracker, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
               size_t count);

/* Invalidates for a command that took another link, and has ended. */
void cache_note_ended(struct tracker *tracker, fk_bytes command);

#endif
