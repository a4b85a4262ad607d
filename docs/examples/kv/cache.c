/* The hash tables and the eviction of cache.h. Nothing here is particular to shards. */
#include "cache.h"

#include <stdlib.h>

/* Eviction leaves this much of a worker's memory to its connections, with a block of this size. */
enum { SPARE_MEMORY = 6 << 20, LARGE_BLOCK = 256 << 10 };

/* Items are also listed by address, in regions, so that a stretch of memory can be emptied. */
enum { REGION_SIZE = 1 << 20, REGIONS = 16384, REGIONS_AT_ONCE = 8 };

enum { CACHE_LINE = 64, MAX_PREFETCH = 1536 };

/* The items of all this worker's shards, which share its memory. */
static TAILQ_HEAD(, item) by_use = TAILQ_HEAD_INITIALIZER(by_use); /* the least recent first */
static LIST_HEAD(items, item) regions[REGIONS];
static uint32_t item_count, last_place;

/* Copies an item and its text to the pool; or to the heap, if it is to be in the list `aside`. */
static struct item *copy_item(const struct item *from, fk_bytes line, fk_bytes value,
                              struct items *aside)
{
    fk_buf block = { 0 };
    size_t len = line.len + value.len + strlen("\r\n"), size = sizeof *from + len;
    struct item *item = aside ? malloc(size) : (void *)fk_buf_reserve(&block, size);
    if (!item)
        return NULL;

    *item = *from;
    item->text = (fk_bytes){ (char *)(item + 1), len, block.block };
    mempcpy(mempcpy(mempcpy(item + 1, line.ptr, line.len), value.ptr, value.len), "\r\n", 2);
    LIST_INSERT_HEAD(aside ? aside : &regions[(uintptr_t)item / REGION_SIZE % REGIONS], item,
                     in_region);
    return item;
}

static void free_item(struct item *item)
{
    LIST_REMOVE(item, in_region);
    TAILQ_REMOVE(&by_use, item, by_use);
    if (item->text.owner)
        fk_drop(&item->text);
    else
        free(item);
}

/* The table has linear probing. A slot has its item's hash, so a search loads no other item. */

/* The slot that has this item, or with NULL the free one for this hash. */
static struct slot *slot_of(const struct cache *cache, uint32_t hash, const struct item *item)
{
    while (cache->slots[hash & (cache->slot_count - 1)].item != item)
        hash++;
    return &cache->slots[hash & (cache->slot_count - 1)];
}

bool cache_reserve(struct cache *cache, size_t items)
{
    size_t old_count = cache->slot_count, count = old_count ? old_count : 8;

    while (items > count / 4 * 3)
        count *= 2;
    if (count == old_count)
        return true;

    struct slot *old = cache->slots, *slots = calloc(count, sizeof *slots);
    if (!slots)
        return false;
    cache->slots = slots;
    cache->slot_count = count;
    for (size_t i = 0; i < old_count; i++)
        if (old[i].item)
            *slot_of(cache, old[i].hash, NULL) = old[i];
    free(old);
    return true;
}

/* A search ends at a free slot, so the items that follow this one are placed again. */
void cache_remove(struct item *item)
{
    struct cache *cache = item->cache;
    size_t mask = cache->slot_count - 1;
    size_t at = (size_t)(slot_of(cache, item->hash, item) - cache->slots);

    cache->slots[at].item = NULL;
    while (cache->slots[++at & mask].item) {
        struct slot next = cache->slots[at & mask];
        cache->slots[at & mask].item = NULL;
        *slot_of(cache, next.hash, NULL) = next;
    }
    cache->counters[CURR_ITEMS]--;
    cache->counters[BYTES] -= item->key_len + value_of(item).len;
    item_count--;
    free_item(item);
}

static void append(struct item *item)
{
    TAILQ_INSERT_TAIL(&by_use, item, by_use);
    item->place = ++last_place;
}

/* Starts to load all of the item at once, since line after line takes much longer. */
static bool has_key(const struct slot *slot, fk_bytes key)
{
    for (size_t i = 0; i < slot->size + CACHE_LINE && i < MAX_PREFETCH; i += CACHE_LINE)
        __builtin_prefetch((const char *)slot->item + i);
    return fk_equal(key_of(slot->item), key);
}

struct item *cache_find(fk_shard *shard, fk_bytes key, uint32_t hash)
{
    const struct cache *cache = fk_shard_state(shard);
    struct item *item = NULL;

    for (size_t at = hash; cache->slots; at++) {
        const struct slot *slot = &cache->slots[at & (cache->slot_count - 1)];
        item = slot->item;
        if (!item || (slot->hash == hash && has_key(slot, key)))
            break;
    }
    if (item && !is_live(fk_shard_loop(shard), item)) {
        cache_remove(item);
        return NULL;
    }
    /* Relinking touches other items' memory, so one in the newest quarter is left where it is. */
    if (item && last_place - item->place > item_count / 4) {
        TAILQ_REMOVE(&by_use, item, by_use);
        append(item);
    }
    return item;
}

bool cache_add(fk_shard *shard, fk_bytes key, fk_bytes value, struct item fields)
{
    struct cache *cache = fk_shard_state(shard);
    fk_buf line = { 0 };

    cache_make_room(fk_shard_loop(shard), value.len);
    if (!cache_reserve(cache, cache->counters[CURR_ITEMS] + 1))
        return false;

    fk_buf_put(&line, FK_LIT("VALUE "));
    fk_buf_put(&line, key);
    fk_buf_put(&line, FK_LIT(" "));
    fk_buf_put_decimal(&line, fields.flags);
    fk_buf_put(&line, FK_LIT(" "));
    fk_buf_put_decimal(&line, value.len);
    fk_buf_put(&line, FK_LIT("\r\n"));
    fields.cache = cache;
    fields.key_len = (uint16_t)key.len;
    fields.line_len = (uint16_t)fk_buf_len(&line);
    struct item *item = line.failed ? NULL : copy_item(&fields, fk_buf_bytes(&line), value, NULL);
    fk_buf_clear(&line);
    if (!item)
        return false;

    *slot_of(cache, item->hash, NULL) =
        (struct slot){ item, item->hash, (uint32_t)(sizeof *item + item->text.len) };
    append(item);
    item_count++;
    cache->counters[CURR_ITEMS]++;
    cache->counters[BYTES] += key.len + value.len;
    return true;
}

/* Eviction. It may take from a shard that is saved for a move, which then just keeps the item. */

static void evict(fk_loop *loop)
{
    struct item *oldest = TAILQ_FIRST(&by_use);

    oldest->cache->counters[EVICTIONS] += is_live(loop, oldest);
    cache_remove(oldest);
}

/* Moves the items of a list as copy_item() would. Returns false at the first that finds no room. */
static bool move_all(const struct items *list, struct items *aside)
{
    for (struct item *item = LIST_FIRST(list), *next; item; item = next) {
        struct item *copy =
            copy_item(item, fk_slice(item->text, 0, item->line_len), value_of(item), aside);
        if (!copy)
            return false;
        next = LIST_NEXT(item, in_region);
        slot_of(item->cache, item->hash, item)->item = copy;
        TAILQ_INSERT_AFTER(&by_use, item, copy, by_use);
        free_item(item);
    }
    return true;
}

/*
 * Returns whether a block of `size` can be had. Eviction leaves small gaps all over the pool, and
 * would take nearly every item before enough of them joined up. So this sets the items of a few
 * regions aside, and holds the block while they go back into gaps elsewhere.
 */
static bool compact(fk_loop *loop, size_t size)
{
    static size_t next_region;
    struct items aside = { 0 };
    void *block = fk_alloc(size);

    for (size_t seen = 0, emptied = 0; !block && seen < REGIONS && emptied < REGIONS_AT_ONCE;
         seen++) {
        struct items *region = &regions[next_region++ % REGIONS];
        if (LIST_EMPTY(region))
            continue;
        move_all(region, &aside);
        emptied++;
        block = fk_alloc(size);
    }
    /* A large item may fit in no gap. It then gets the block's place, and other regions are tried.
     */
    bool has_room = move_all(&aside, NULL) && block;
    fk_free(block);
    while (!move_all(&aside, NULL))
        evict(loop);
    return has_room;
}

/* Slots are on the heap, where they do not hinder compaction, so they are counted here. */
void cache_make_room(fk_loop *loop, size_t size)
{
    size_t spare = SPARE_MEMORY + item_count * (2 * sizeof(struct slot));

    size += LARGE_BLOCK;
    do {
        spare += size;
        while (item_count > 0 && fk_loop_spare_memory(loop) < spare)
            evict(loop);
    } while (item_count > 0 && !compact(loop, size));
}
