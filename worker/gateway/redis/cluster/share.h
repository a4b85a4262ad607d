/*
 * The slots that a master serves, as a digest.
 *
 * No redirect tells a command without keys that a key was between two masters. So each master is
 * asked for its slots right behind such a command. If it has just those that the map gave it, and
 * none is on the move, then it held all their keys and no others.
 */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_SHARE_H
#define WORKER_GATEWAY_REDIS_CLUSTER_SHARE_H

#include <fyke/bytes.h>

#include <stdint.h>

#define SHARE_QUESTION FK_LIT("*2\r\n$7\r\nCLUSTER\r\n$5\r\nNODES\r\n")

/* A share starts as 0, and takes its slots in ascending order. */
static inline uint64_t share_add(uint64_t share, int slot)
{
    return (share + (uint64_t)slot + 1) * 0x9e3779b97f4a7c15;
}

/* Returns 0 if the answer confirms the share, -EACCES if it is an error, and otherwise -ESTALE. */
int share_check(uint64_t share, fk_bytes answer);

#endif
