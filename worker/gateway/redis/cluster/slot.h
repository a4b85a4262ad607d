/* Which of a cluster's slots a key or a command belongs to. */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_SLOT_H
#define WORKER_GATEWAY_REDIS_CLUSTER_SLOT_H

#include "worker/gateway/redis/command.h"
#include "worker/gateway/redis/frame.h"

enum { SLOT_COUNT = 16384, NO_SLOT = -1 };

/* The checksum that Redis Cluster uses (CRC-16/XMODEM), carried on from `crc`. */
uint16_t slot_checksum(uint16_t crc, fk_bytes bytes);

int slot_of_key(fk_bytes key);

/* A number in decimal that is short enough for a slot or a port, or -1. */
int slot_read_number(fk_bytes digits);

/* The slot of the first key, or NO_SLOT. Redis itself checks that any others share it. */
int slot_of_command(const struct command *command, const struct frame *frame);

#endif
