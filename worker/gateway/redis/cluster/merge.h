/* Makes one reply of those that several nodes gave. */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_MERGE_H
#define WORKER_GATEWAY_REDIS_CLUSTER_MERGE_H

#include "worker/gateway/redis/cluster/errand.h"

/* Writes the reply and returns 0, or returns the error of a part. One failure fails the whole. */
int merge_parts(fk_buf *out, enum merge merge, const struct part *parts, size_t count);

#endif
