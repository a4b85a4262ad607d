/*
 * Translates a JSON body to RESP, in one pass. An entry that is valid JSON but no command becomes a
 * RESP error that says why, so that it can fail alone.
 */
#ifndef WORKER_GATEWAY_HTTP_JSON_COMMANDS_H
#define WORKER_GATEWAY_HTTP_JSON_COMMANDS_H

#include "worker/gateway/redis/error.h"

#include <fyke/buf.h>

/* The most words in a command, and commands in a batch. Redis 6 closes a link that sends more. */
enum { JSON_MAX_ELEMENTS = 1024 * 1024 };

/* Each appends to `out`, and may leave part of its work there if it refuses. */
bool json_read_command(fk_bytes body, fk_buf *out, struct error *why);
bool json_read_batch(fk_bytes body, fk_buf *out, struct error *why);

#endif
