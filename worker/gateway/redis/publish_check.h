/*
 * Finds out whether a single Redis was a master when it ran a PUBLISH.
 *
 * A replica does not reject PUBLISH as it does a write. It confirms the message, which then reaches
 * only its own subscribers. So the replies of a call that publishes are held until a HELLO behind
 * them has told the server's role. A HELLO in front would not do: it passes a failover's pause.
 */
#ifndef WORKER_GATEWAY_REDIS_PUBLISH_CHECK_H
#define WORKER_GATEWAY_REDIS_PUBLISH_CHECK_H

#include "worker/gateway/redis/backend.h"

struct publish_check;

/*
 * Takes the callback of a call that is about to be sent. Send the call with publish_check_reply()
 * and the check in its place. Each PUBLISH that a replica ran gets -EROFS. NULL without memory.
 */
struct publish_check *publish_check_new(struct backend *backend, fk_redis_frame_fn *done, void *arg,
                                        fk_bytes commands, size_t count);

void publish_check_reply(void *check, int err, fk_bytes reply);

/* Call it right after sending, with what that returned. The check then frees itself. */
void publish_check_start(struct publish_check *check, int err);

#endif
