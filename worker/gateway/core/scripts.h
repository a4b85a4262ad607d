/*
 * Upstash's clients start scripts with a shebang line that Redis rejects. Patching that line
 * changes the script's SHA-1, so the gateway translates hashes: a client only ever sees the hash of
 * its own text, and Redis only that of the patched text.
 */
#ifndef WORKER_GATEWAY_CORE_SCRIPTS_H
#define WORKER_GATEWAY_CORE_SCRIPTS_H

#include "worker/gateway/redis/command.h"

#include <fyke/redis.h>

enum { SCRIPT_HASH_LEN = 40, SCRIPT_REPLY_LEN = sizeof "$40\r\n\r\n" - 1 + SCRIPT_HASH_LEN };

/* A SHA-1, in lower-case hexadecimal. */
union script_hash {
    char text[SCRIPT_HASH_LEN];
    uint64_t words[SCRIPT_HASH_LEN / sizeof(uint64_t)];
};

union script_hash scripts_hash(fk_bytes text);

/* The hash table that all workers share. Zeroed memory of scripts_size() bytes is an empty one. */
struct scripts;

size_t scripts_size(void);

/* A principal's access to that table. */
struct script_view {
    struct scripts *shared;
    union script_hash secret; /* the hash of its token */
};

struct principal;

/* Whether an EVALSHA or a SCRIPT EXISTS has a hash that the table cannot translate. */
bool scripts_has_unknown_hash(const struct principal *principal, const struct command *command,
                              fk_bytes args);

/*
 * Asks Redis about the unknown hashes in a batch, which must have one, and adds what it finds to
 * the table. Then calls `done` once. Returns 0 or -errno.
 */
int scripts_look_up(const struct principal *principal, fk_bytes entries, fk_redis_frame_fn *done,
                    void *arg);

/* Rewrites a command's scripts and hashes for Redis, in place and at the same size. */
void scripts_rewrite(const struct principal *principal, const struct command *command,
                     fk_bytes args);

/* Returns the reply; or, if it is the hash of a patched script, the client's hash in `room`. */
fk_bytes scripts_restore(const struct principal *principal, fk_bytes reply,
                         char room[SCRIPT_REPLY_LEN]);

#endif
