/*
 * A cluster's last known slots, in memory that all workers share, so that a new worker finds the
 * cluster even if the node in the URL is dead. Any worker writes it, with no lock: a checksum tells
 * a torn memo, or one of another URL, from a good one.
 */
#ifndef WORKER_GATEWAY_CLUSTER_MEMO_H
#define WORKER_GATEWAY_CLUSTER_MEMO_H

#include <fyke/buf.h>

struct memo {
    unsigned char checksum[32];
    size_t len;
    char slots[256 * 1024]; /* a reply to CLUSTER SLOTS; a longer one is not remembered */
};

void memo_write(struct memo *memo, const char *url, fk_bytes slots);
void memo_forget(struct memo *memo);

/* Copies the slots into an empty buffer. Returns false if there are none. */
bool memo_read(const struct memo *memo, const char *url, fk_buf *slots);

#endif
