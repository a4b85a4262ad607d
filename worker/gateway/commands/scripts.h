/*
 * Upstash's clients start scripts with "#!lua flags=allow-key-locking", a flag that Redis rejects.
 * Removing it changes the script's hash, so the two hashes are remembered as a pair, in memory that
 * all workers share. A pair that is pushed out only costs its client a NOSCRIPT.
 */
#ifndef WORKER_GATEWAY_COMMANDS_SCRIPTS_H
#define WORKER_GATEWAY_COMMANDS_SCRIPTS_H

#include "worker/gateway/commands/rules.h"

enum { SCRIPT_HASH_LEN = 40, SCRIPT_REPLY_LEN = sizeof "$40\r\n\r\n" - 1 + SCRIPT_HASH_LEN };

/* Zeroed memory of scripts_size() bytes is an empty one. */
struct scripts;

size_t scripts_size(void);

/* Rewrites a command's arguments for Redis, in place: they are the caller's, and keep their size.
 */
void scripts_translate(struct scripts *scripts, enum script_use use, fk_bytes args);

/* Returns the reply; or, if it is the hash of a rewritten script, the client's hash in `room`. */
fk_bytes scripts_restore(struct scripts *scripts, fk_bytes reply, char room[SCRIPT_REPLY_LEN]);

#endif
