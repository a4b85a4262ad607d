/* The pool's invariant checker, for tests. It recounts everything and compares the totals. */
#include "shm/layers.h"

typedef struct {
    const fk__pool *pool;
    const char *broken; /* the first rule found broken */
    size_t unlisted_chunks;
    size_t unlisted_subpage_pages;
    size_t free_pages;
    size_t allocated;
} checker;

static bool require(checker *check, bool holds, const char *rule)
{
    if (!holds && !check->broken)
        check->broken = rule;
    return holds;
}

/* The chunk of runs that holds `address`, or NULL, wherever the address points. */
static const fk__chunk *chunk_at(const fk__pool *pool, const char *address)
{
    size_t index = ((uintptr_t)address - (uintptr_t)pool->space.arena.body) / FK__CHUNK_SIZE;
    return index < pool->space.len ? pool->space.entries[index].chunk : NULL;
}

static void check_chunk(checker *check, const fk__chunk *chunk)
{
    unsigned used = fk__bitmap_count(&chunk->used);
    require(check, chunk->free_pages == FK__CHUNK_PAGES - used, "a chunk counts its free pages");
    require(check, chunk->longest_run == fk__chunk_longest_run(chunk),
            "a chunk knows its longest run");
    require(check, used > 0, "an empty chunk goes back to the space");

    check->unlisted_chunks++;
    check->free_pages += chunk->free_pages;
    for (unsigned page = 0; page < FK__CHUNK_PAGES; page++) {
        if (chunk->subpages[page])
            check->unlisted_subpage_pages++;
        else if (fk__bitmap_all(&chunk->used, page, 1, true))
            check->allocated += FK__PAGE_SIZE;
    }
}

static void check_space(checker *check)
{
    const fk__space *space = &check->pool->space;
    size_t taken = 0, committed = 0;
    for (size_t i = 0; i < space->len; i++) {
        const fk__space_entry *entry = &space->entries[i];
        taken += entry->state == FK__TAKEN;
        committed += entry->state != FK__HOLE;
        if (entry->chunk) {
            require(check, entry->state == FK__TAKEN, "a chunk of runs is taken");
            check_chunk(check, entry->chunk);
        } else if (entry->state == FK__TAKEN) {
            check->allocated += FK__CHUNK_SIZE;
        }
    }
    require(check, taken == space->taken && committed == space->committed,
            "the space counts its chunks");
    require(check, committed <= space->budget, "no more is committed than the budget");
}

static void check_bin(checker *check, unsigned list, unsigned bin)
{
    const fk__chunk_list *chunks = &check->pool->runs.lists[list];
    bool marked = chunks->occupied >> bin & 1;
    require(check, marked != LIST_EMPTY(&chunks->bins[bin]), "a list marks its occupied bins");

    const fk__chunk *chunk;
    LIST_FOREACH (chunk, &chunks->bins[bin], link) {
        if (!require(check, check->unlisted_chunks-- > 0, "a chunk is listed once"))
            return;
        require(check, chunk_at(check->pool, chunk->base) == chunk, "a chunk is at its place");
        require(check, chunk->list == list && fk__runs_list_for(chunk) == list,
                "a chunk is in the list for its usage");
        require(check, fk__runs_bin(chunk->longest_run) == bin,
                "a chunk is in the bin for its longest run");
    }
}

static void check_runs(checker *check)
{
    for (unsigned list = 0; list < FK__LISTS; list++)
        for (unsigned bin = 0; bin < FK__BINS; bin++)
            check_bin(check, list, bin);
    require(check, check->unlisted_chunks == 0, "every chunk is listed");
    require(check, check->free_pages == check->pool->runs.free_pages,
            "the lists count their free pages");
}

static bool owns_its_pages(const fk__pool *pool, const fk__subpage *subpage)
{
    const fk__chunk *chunk = chunk_at(pool, subpage->base);
    if (!chunk)
        return false;
    unsigned first = fk__chunk_page(chunk, subpage->base);
    if (!fk__bitmap_all(&chunk->used, first, subpage->pages, true))
        return false;
    for (unsigned i = 0; i < subpage->pages; i++)
        if (chunk->subpages[first + i] != subpage)
            return false;
    return true;
}

static const fk__subpage_list *list_for(const fk__pool *pool, const fk__subpage *subpage)
{
    const fk__small_class *lists = &pool->subpages.classes[fk__class_of(subpage->slot_size)];
    if (subpage->used_slots == 0)
        return &lists->empty;
    return subpage->used_slots == subpage->slots ? &lists->full : &lists->partial;
}

static void check_subpage_list(checker *check, const fk__subpage_list *list)
{
    const fk__subpage *subpage;
    LIST_FOREACH (subpage, list, link) {
        if (!require(check,
                     owns_its_pages(check->pool, subpage) &&
                         check->unlisted_subpage_pages >= subpage->pages,
                     "a subpage owns its pages"))
            return;
        require(check, subpage->slots * subpage->slot_size == subpage->pages * FK__PAGE_SIZE,
                "slots fill their subpage");
        require(check,
                subpage->used_slots == fk__bitmap_count(&subpage->used) &&
                    fk__bitmap_find(&subpage->used, subpage->slots, true) == FK__BITS,
                "a subpage counts its used slots");
        require(check, list_for(check->pool, subpage) == list, "a subpage is in the right list");
        check->unlisted_subpage_pages -= subpage->pages;
        check->allocated += (size_t)subpage->used_slots * subpage->slot_size;
    }
}

static void check_subpages(checker *check)
{
    for (unsigned i = 0; i < FK__SMALL_CLASSES; i++) {
        const fk__small_class *lists = &check->pool->subpages.classes[i];
        check_subpage_list(check, &lists->partial);
        check_subpage_list(check, &lists->full);
        check_subpage_list(check, &lists->empty);
    }
    require(check, check->unlisted_subpage_pages == 0, "every subpage is listed");
}

static bool is_allocated(const fk__pool *pool, const char *block, unsigned size)
{
    const fk__chunk *chunk = chunk_at(pool, block);
    if (!chunk)
        return false;
    unsigned page = fk__chunk_page(chunk, block);
    const fk__subpage *subpage = chunk->subpages[page];
    if (size > FK__MAX_SMALL)
        return !subpage && fk__bitmap_all(&chunk->used, page, size / FK__PAGE_SIZE, true);
    if (!subpage || subpage->slot_size != size)
        return false;
    unsigned offset = (unsigned)(block - subpage->base);
    return offset % size == 0 && fk__bitmap_all(&subpage->used, offset / size, 1, true);
}

static void check_cache_bin(checker *check, const fk__cache_bin *bin)
{
    if (!require(check, bin->unused <= bin->count && bin->count <= bin->capacity,
                 "a cache bin is within its capacity"))
        return;
    for (unsigned i = 0; i < bin->count; i++) {
        require(check, is_allocated(check->pool, bin->blocks[i], bin->size),
                "a cached block is allocated in its class");
        for (unsigned j = 0; j < i; j++)
            require(check, bin->blocks[i] != bin->blocks[j], "a block is cached once");
    }
}

static void check_cache(checker *check)
{
    const fk__cache *cache = &check->pool->cache;
    size_t bytes = 0;
    for (unsigned i = 0; i < FK__CACHED_CLASSES; i++) {
        check_cache_bin(check, &cache->bins[i]);
        bytes += (size_t)cache->bins[i].count * cache->bins[i].size;
    }
    require(check, bytes == cache->bytes, "the cache counts its bytes");
    require(check, bytes <= cache->limit, "the cache is within its limit");
}

const char *fk__pool_check(const fk__pool *pool)
{
    checker check = { .pool = pool };
    check_space(&check);
    check_runs(&check);
    check_subpages(&check);
    check_cache(&check);
    require(&check, check.allocated == pool->allocated, "the pool counts its allocated bytes");
    return check.broken;
}
