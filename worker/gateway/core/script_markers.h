/*
 * How a script that one gateway has mended and loaded is found by another, or after a restart.
 *
 * The mended script's hash is kept in Redis's script cache, where it lasts as long as the script
 * and touches no key. That cache can only tell whether it has a given text. So each bit that is set
 * in the hash gets a marker, an empty script whose comment names the client's hash and the bit, and
 * one SCRIPT EXISTS reads them all. The name is mixed with the token, so no other token can forge
 * one.
 */
#ifndef WORKER_GATEWAY_CORE_SCRIPT_MARKERS_H
#define WORKER_GATEWAY_CORE_SCRIPT_MARKERS_H

#include "worker/gateway/core/principal.h"

/* Sends the markers to every master, ahead of the SCRIPT LOAD. A failure costs a NOSCRIPT later. */
void markers_write(const struct principal *principal, const struct script_pair *pair);

/*
 * Asks Redis about the unknown hashes in a request's entries, of which there must be one, and adds
 * the pairs that it finds. Then calls `done` once. Returns 0 or -errno.
 */
int markers_read(const struct principal *principal, fk_bytes entries, fk_redis_frame_fn *done,
                 void *arg);

#endif
