/*
 * Upstash's clients start scripts with a line that Redis rejects. Mending it changes the script's
 * hash, so the two hashes are remembered as a pair, in memory that all workers share. That is only
 * a cache: see job/markers.h for how a pair is found again, and by other gateways.
 */
#ifndef WORKER_GATEWAY_CORE_SCRIPTS_H
#define WORKER_GATEWAY_CORE_SCRIPTS_H

#include "worker/gateway/redis/rules.h"

enum { SCRIPT_HASH_LEN = 40, SCRIPT_REPLY_LEN = sizeof "$40\r\n\r\n" - 1 + SCRIPT_HASH_LEN };

/* A SHA-1, in lower-case hexadecimal. */
union script_hash {
    char text[SCRIPT_HASH_LEN];
    uint64_t words[SCRIPT_HASH_LEN / sizeof(uint64_t)];
};

union script_hash scripts_hash(fk_bytes text);

/* Zeroed memory of scripts_size() bytes is an empty one. */
struct scripts;

size_t scripts_size(void);

/* The pairs that one token sees: those that this gateway computed, and those that it was told. */
struct script_view {
    struct scripts *shared;
    union script_hash secret; /* the token's hash */
};

/* The arguments of an EVALSHA or a SCRIPT EXISTS that are hashes. Nothing for other commands. */
fk_bytes scripts_hashes_of(const struct command *command, fk_bytes args);

/* Moves past the next of those hashes that has no pair. Returns false if there is none. */
bool scripts_next_unknown(const struct script_view *view, const struct command *command,
                          fk_bytes *hashes, union script_hash *unknown);

struct script_pair {
    union script_hash for_client;
    union script_hash for_redis; /* the same, for a script that needs no mending */
};

/* Adds a pair that cannot be checked against the script's text, so only this token will see it. */
void scripts_trust(const struct script_view *view, bool predates_shebang,
                   const struct script_pair *pair);

/*
 * Rewrites a command's arguments for Redis, in place: they are the caller's, and keep their size.
 * Returns true, having filled in `pair`, if that changed a script's text.
 */
bool scripts_translate(const struct script_view *view, const struct command *command, fk_bytes args,
                       struct script_pair *pair);

/* Returns the reply; or, if it is the hash of a rewritten script, the client's hash in `room`. */
fk_bytes scripts_restore(const struct script_view *view, fk_bytes reply,
                         char room[SCRIPT_REPLY_LEN]);

#endif
