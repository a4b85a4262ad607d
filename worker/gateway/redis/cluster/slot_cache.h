/*
 * A cluster's last known slots, in memory that all workers share, so that a new worker finds the
 * cluster even if the node in the URL is dead. Any worker writes it, with no lock: a checksum tells
 * a torn memo, or one of another URL, from a good one.
 */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_SLOT_CACHE_H
#define WORKER_GATEWAY_REDIS_CLUSTER_SLOT_CACHE_H

#include <fyke/buf.h>

struct slot_cache {
    unsigned char checksum[32];
    size_t len;
    char slots[256 * 1024]; /* a reply to CLUSTER SLOTS; a longer one is not remembered */
};

void slot_cache_write(struct slot_cache *slot_cache, const char *url, fk_bytes slots);
void slot_cache_forget(struct slot_cache *slot_cache);

/* Copies the slots into an empty buffer. Returns false if there are none. */
bool slot_cache_read(const struct slot_cache *slot_cache, const char *url, fk_buf *slots);

#endif
