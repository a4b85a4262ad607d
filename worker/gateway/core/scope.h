/*
 * Whether a command's arguments take it beyond the keys that it names.
 *
 * A script is judged by the commands that its text names, as in redis.call('SELECT', 2). That
 * catches mistakes. Only Redis's ACL can stop a script that hides the name.
 */
#ifndef WORKER_GATEWAY_CORE_SCOPE_H
#define WORKER_GATEWAY_CORE_SCOPE_H

#include "worker/gateway/redis/frame.h"
#include "worker/gateway/redis/rules.h"

/* Whether it would read or write another database. FLUSHALL is not counted: see below. */
bool scope_leaves_database(const struct command *command, const struct frame *frame);

/* Turns each FLUSHALL among a request's entries into FLUSHDB, which takes the same options. */
void scope_narrow_flushes(fk_buf *entries);

/* Whether it reads keys whose names come from a pattern. */
bool scope_follows_patterns(const struct command *command, const struct frame *frame);

/*
 * Whether it is a script that would look for keys on one node of a cluster, when they can be on
 * any. A script that is sent by its hash is suspected if its first key looks like a pattern.
 */
bool scope_misses_nodes(const struct command *command, const struct frame *frame);

#endif
