/*
 * Reading and editing the text of scripts and function libraries. Edits are made in place and pad
 * with spaces, so that a command's framing and a script's line numbers stay right.
 */
#ifndef WORKER_GATEWAY_CORE_LUA_H
#define WORKER_GATEWAY_CORE_LUA_H

#include "worker/gateway/redis/command.h"

/* The script or library among a command's arguments, or nothing. */
fk_bytes lua_text_of(enum script_use use, fk_bytes args);

/* Moves past the next command name that is written as a literal, as in redis.call('GET', ...). */
bool lua_next_call(fk_bytes *text, fk_bytes *name);

/* Whether that call has `word` on the same line, after `skipped` arguments. Advances `text`. */
bool lua_call_has_word(fk_bytes *text, size_t skipped, fk_bytes word);

/* Whether lua_patch_shebang() could change the script. */
bool lua_has_shebang(fk_bytes script);

/*
 * Removes what only Upstash knows from a script's first line: the flag allow-key-locking and the
 * option script_name. For a server that predates shebangs, a line with no option left
 * becomes a comment. Returns whether anything changed.
 */
bool lua_patch_shebang(fk_bytes script, bool predates_shebang);

/* Removes 'allow-key-locking' from each `flags = { ... }` of a library. */
void lua_patch_library(fk_bytes library);

#endif
