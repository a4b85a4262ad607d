/* The memory of kv: a hash table for each shard, and eviction among all of a worker's items. */
#ifndef KV_CACHE_H
#define KV_CACHE_H

#include "store.h"

#include <sys/queue.h>

/* An item and its text are one block, which `text` keeps. */
struct item {
    LIST_ENTRY(item) in_region;
    TAILQ_ENTRY(item) by_use;
    struct cache *cache;
    fk_bytes text; /* as a get is answered; never changed, since any worker may be sending it */
    fk_time expires;
    uint64_t cas;
    uint32_t hash, flags;
    uint32_t place; /* in the order of use */
    uint16_t key_len, line_len;
};

/* A shard's state. Only its owner touches it, so there are no locks. */
struct cache {
    struct slot {
        struct item *item; /* or NULL */
        uint32_t hash, size;
    } * slots;
    size_t slot_count;
    uint64_t last_cas, flushed_cas; /* items up to the second have been flushed */
    uint64_t counters[COUNTERS];
};

static inline fk_bytes key_of(const struct item *item)
{
    return fk_slice(item->text, strlen("VALUE "), item->key_len);
}

static inline fk_bytes value_of(const struct item *item)
{
    return fk_slice(item->text, item->line_len, item->text.len - item->line_len - strlen("\r\n"));
}

/* An item that has expired or been flushed is freed when it is found, or else by eviction. */
static inline bool is_live(fk_loop *loop, const struct item *item)
{
    return item->cas > item->cache->flushed_cas && item->expires > fk_loop_now(loop);
}

/* The key's live item, which counts as used; or NULL. */
struct item *cache_find(fk_shard *shard, fk_bytes key, uint32_t hash);

/* Adds a key that is not there, with the hash, expiry, cas and flags of `fields`. It may evict. */
bool cache_add(fk_shard *shard, fk_bytes key, fk_bytes value, struct item fields);

void cache_remove(struct item *item);

/* Grows the table for that many items. Items that come in another table's order need this first. */
bool cache_reserve(struct cache *cache, size_t items);

/* Evicts until this worker can allocate `size` bytes. */
void cache_make_room(fk_loop *loop, size_t size);

#endif
