/* The invariant checker: counts everything again, and compares that with what the pool believes. */
#include "shm/layers.h"

typedef struct {
    const fk__pool *pool;
    const char *broken; /* the first rule found broken */
    size_t unlisted_chunks;
    size_t unlisted_subpage_pages;
    size_t free_pages;
    size_t allocated;
} findings;

static bool require(findings *audit, bool holds, const char *rule)
{
    if (!holds && !audit->broken)
        audit->broken = rule;
    return holds;
}

/* The chunk of runs that holds `address`, or NULL, wherever the address points. */
static const fk__chunk *chunk_at(const fk__pool *pool, const char *address)
{
    size_t index = ((uintptr_t)address - (uintptr_t)pool->space.arena.body) / FK__CHUNK_SIZE;
    return index < pool->space.len ? pool->space.places[index].chunk : NULL;
}

static void check_chunk(findings *audit, const fk__chunk *chunk)
{
    unsigned used = fk__bitmap_count(&chunk->used);
    require(audit, chunk->free_pages == FK__CHUNK_PAGES - used, "a chunk counts its free pages");
    require(audit, chunk->longest_run == fk__chunk_longest_run(chunk),
            "a chunk knows its longest run");
    require(audit, used > 0, "an empty chunk goes back to the space");

    audit->unlisted_chunks++;
    audit->free_pages += chunk->free_pages;
    for (unsigned page = 0; page < FK__CHUNK_PAGES; page++) {
        if (chunk->subpages[page])
            audit->unlisted_subpage_pages++;
        else if (fk__bitmap_all(&chunk->used, page, 1, true))
            audit->allocated += FK__PAGE_SIZE;
    }
}

static void check_space(findings *audit)
{
    const fk__space *space = &audit->pool->space;
    size_t taken = 0, committed = 0;
    for (size_t i = 0; i < space->len; i++) {
        const fk__place *place = &space->places[i];
        taken += place->state == FK__TAKEN;
        committed += place->state != FK__HOLE;
        if (place->chunk) {
            require(audit, place->state == FK__TAKEN, "a chunk of runs is taken");
            check_chunk(audit, place->chunk);
        } else if (place->state == FK__TAKEN) {
            audit->allocated += FK__CHUNK_SIZE;
        }
    }
    require(audit, taken == space->taken && committed == space->committed,
            "the space counts its chunks");
    require(audit, committed <= space->budget, "no more is committed than the budget");
}

static void check_bin(findings *audit, unsigned list, unsigned bin)
{
    const fk__chunk_list *chunks = &audit->pool->runs.lists[list];
    bool marked = chunks->occupied >> bin & 1;
    require(audit, marked != LIST_EMPTY(&chunks->bins[bin]), "a list marks its occupied bins");

    const fk__chunk *chunk;
    LIST_FOREACH (chunk, &chunks->bins[bin], link) {
        if (!require(audit, audit->unlisted_chunks-- > 0, "a chunk is listed once"))
            return;
        require(audit, chunk_at(audit->pool, chunk->base) == chunk, "a chunk is at its place");
        require(audit, chunk->list == list && fk__runs_list_for(chunk) == list,
                "a chunk is in the list for its usage");
        require(audit, fk__runs_bin(chunk->longest_run) == bin,
                "a chunk is in the bin for its longest run");
    }
}

static void check_runs(findings *audit)
{
    for (unsigned list = 0; list < FK__LISTS; list++)
        for (unsigned bin = 0; bin < FK__BINS; bin++)
            check_bin(audit, list, bin);
    require(audit, audit->unlisted_chunks == 0, "every chunk is listed");
    require(audit, audit->free_pages == audit->pool->runs.free_pages,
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

static void check_subpage_list(findings *audit, const fk__subpage_list *list)
{
    const fk__subpage *subpage;
    LIST_FOREACH (subpage, list, link) {
        if (!require(audit,
                     owns_its_pages(audit->pool, subpage) &&
                         audit->unlisted_subpage_pages >= subpage->pages,
                     "a subpage owns its pages"))
            return;
        require(audit, subpage->slots * subpage->slot_size == subpage->pages * FK__PAGE_SIZE,
                "slots fill their subpage");
        require(audit,
                subpage->used_slots == fk__bitmap_count(&subpage->used) &&
                    fk__bitmap_find(&subpage->used, subpage->slots, true) == FK__BITS,
                "a subpage counts its used slots");
        require(audit, list_for(audit->pool, subpage) == list, "a subpage is in the right list");
        audit->unlisted_subpage_pages -= subpage->pages;
        audit->allocated += (size_t)subpage->used_slots * subpage->slot_size;
    }
}

static void check_subpages(findings *audit)
{
    for (unsigned i = 0; i < FK__SMALL_CLASSES; i++) {
        const fk__small_class *lists = &audit->pool->subpages.classes[i];
        check_subpage_list(audit, &lists->partial);
        check_subpage_list(audit, &lists->full);
        check_subpage_list(audit, &lists->empty);
    }
    require(audit, audit->unlisted_subpage_pages == 0, "every subpage is listed");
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

static void check_cache_bin(findings *audit, const fk__cache_bin *bin)
{
    if (!require(audit, bin->unused <= bin->count && bin->count <= bin->capacity,
                 "a cache bin is within its capacity"))
        return;
    for (unsigned i = 0; i < bin->count; i++) {
        require(audit, is_allocated(audit->pool, bin->blocks[i], bin->size),
                "a cached block is allocated in its class");
        for (unsigned j = 0; j < i; j++)
            require(audit, bin->blocks[i] != bin->blocks[j], "a block is cached once");
    }
}

static void check_cache(findings *audit)
{
    const fk__cache *cache = &audit->pool->cache;
    size_t bytes = 0;
    for (unsigned i = 0; i < FK__CACHED_CLASSES; i++) {
        check_cache_bin(audit, &cache->bins[i]);
        bytes += (size_t)cache->bins[i].count * cache->bins[i].size;
    }
    require(audit, bytes == cache->bytes, "the cache counts its bytes");
    require(audit, bytes <= cache->limit, "the cache is within its limit");
}

const char *fk__pool_check(const fk__pool *pool)
{
    findings audit = { .pool = pool };
    check_space(&audit);
    check_runs(&audit);
    check_subpages(&audit);
    check_cache(&audit);
    require(&audit, audit.allocated == pool->allocated, "the pool counts its allocated bytes");
    return audit.broken;
}
