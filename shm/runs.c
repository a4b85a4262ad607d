/*
 * Allocates runs of pages. A chunk has a bit for each used page, so a freed run merges with its
 * free neighbours without any work. As in Netty's PoolArena, the chunks are kept in lists by how
 * full they are, and move between the lists as that changes.
 */
#include "shm/runs.h"

#include "shm/size_class.h"

#include <assert.h>
#include <stdlib.h>

/* The ranges overlap, so a chunk that hovers at a boundary stays where it is. */
static const struct {
    unsigned min_usage, max_usage;
    unsigned down, up;
} RANGES[FK__LISTS] = {
    [FK__INIT] = { 0, 24, FK__INIT, FK__Q0 },  [FK__Q0] = { 0, 49, FK__Q0, FK__Q25 },
    [FK__Q25] = { 25, 74, FK__Q0, FK__Q50 },   [FK__Q50] = { 50, 99, FK__Q25, FK__Q100 },
    [FK__Q75] = { 75, 99, FK__Q50, FK__Q100 }, [FK__Q100] = { 100, 100, FK__Q75, FK__Q100 },
};

/* Well-used chunks come first, so that little-used ones can drain and be returned. */
static const unsigned SEARCH_ORDER[] = { FK__Q50, FK__Q25, FK__Q0, FK__INIT, FK__Q75 };

/* The pages from `first` up to `end`. */
typedef struct {
    unsigned first;
    unsigned end;
} span;

/* The next free run at or after page `from`; it starts at FK__CHUNK_PAGES if there is none. */
static span next_free(const fk__chunk *chunk, unsigned from)
{
    unsigned first = fk__bitmap_find(&chunk->used, from, false);
    return (span){ first, fk__bitmap_find(&chunk->used, first, true) };
}

/* Takes the front of the lowest free run that is long enough. */
static char *take_run(fk__chunk *chunk, unsigned pages)
{
    assert(pages <= chunk->longest_run && "the chunk has a run that long");
    span run = next_free(chunk, 0);
    while (run.end - run.first < pages)
        run = next_free(chunk, run.end);

    fk__bitmap_flip(&chunk->used, run.first, pages);
    chunk->free_pages -= pages;
    if (run.end - run.first == chunk->longest_run)
        chunk->longest_run = fk__chunk_longest_run(chunk);
    return chunk->base + (size_t)run.first * FK__PAGE_SIZE;
}

static void give_run(fk__chunk *chunk, const char *run, unsigned pages)
{
    unsigned first = fk__chunk_page(chunk, run);
    assert(fk__bitmap_all(&chunk->used, first, pages, true) && "a run is freed once");
    fk__bitmap_flip(&chunk->used, first, pages);
    chunk->free_pages += pages;
    chunk->longest_run = fk__chunk_longest_run(chunk);
}

unsigned fk__chunk_longest_run(const fk__chunk *chunk)
{
    unsigned longest = 0;
    for (span run = next_free(chunk, 0); run.first < run.end; run = next_free(chunk, run.end))
        if (run.end - run.first > longest)
            longest = run.end - run.first;
    return longest;
}

unsigned fk__chunk_usage(const fk__chunk *chunk)
{
    unsigned usage = 100 - 100 * chunk->free_pages / FK__CHUNK_PAGES;
    return usage == 100 && chunk->free_pages ? 99 : usage;
}

/*
 * Run lengths are spaced like size classes, so this scales the pages up to bytes and finds the
 * class. The extra byte makes an exact length round up, since bin 0 is for no pages.
 */
unsigned fk__runs_bin(unsigned pages)
{
    return fk__class_of(pages * fk__class_size(0) + 1);
}

unsigned fk__runs_list_for(const fk__chunk *chunk)
{
    unsigned usage = fk__chunk_usage(chunk);
    unsigned list = chunk->list;
    while (usage > RANGES[list].max_usage)
        list = RANGES[list].up;
    while (usage < RANGES[list].min_usage)
        list = RANGES[list].down;
    return list;
}

static void link_chunk(fk__runs *runs, fk__chunk *chunk)
{
    chunk->list = fk__runs_list_for(chunk);
    fk__chunk_list *list = &runs->lists[chunk->list];
    unsigned bin = fk__runs_bin(chunk->longest_run);
    LIST_INSERT_HEAD(&list->bins[bin], chunk, link);
    list->occupied |= UINT64_C(1) << bin;
    runs->free_pages += chunk->free_pages;
}

static void unlink_chunk(fk__runs *runs, fk__chunk *chunk)
{
    fk__chunk_list *list = &runs->lists[chunk->list];
    unsigned bin = fk__runs_bin(chunk->longest_run);
    LIST_REMOVE(chunk, link);
    if (LIST_EMPTY(&list->bins[bin]))
        list->occupied &= ~(UINT64_C(1) << bin);
    runs->free_pages -= chunk->free_pages;
}

static fk__chunk *open_chunk(fk__space *space)
{
    char *base = fk__space_take(space, 1);
    if (!base)
        return NULL;
    fk__chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk) {
        fk__space_release(space, base, 1);
        return NULL;
    }
    chunk->base = base;
    chunk->free_pages = chunk->longest_run = FK__CHUNK_PAGES;
    fk__space_entry_at(space, base)->chunk = chunk;
    return chunk;
}

static void close_chunk(fk__space *space, fk__chunk *chunk)
{
    fk__space_entry_at(space, chunk->base)->chunk = NULL;
    fk__space_release(space, chunk->base, 1);
    free(chunk);
}

void fk__runs_close(fk__runs *runs)
{
    for (size_t i = 0; i < runs->space->len; i++)
        if (runs->space->entries[i].chunk)
            close_chunk(runs->space, runs->space->entries[i].chunk);
}

fk__chunk *fk__runs_find(const fk__runs *runs, unsigned pages)
{
    uint64_t long_enough = UINT64_MAX << fk__runs_bin(pages);
    for (size_t i = 0; i < sizeof SEARCH_ORDER / sizeof *SEARCH_ORDER; i++) {
        const fk__chunk_list *list = &runs->lists[SEARCH_ORDER[i]];
        if (list->occupied & long_enough)
            return LIST_FIRST(&list->bins[__builtin_ctzll(list->occupied & long_enough)]);
    }
    return NULL;
}

char *fk__runs_alloc(fk__runs *runs, unsigned pages)
{
    fk__chunk *chunk = fk__runs_find(runs, pages);
    if (chunk)
        unlink_chunk(runs, chunk);
    else
        chunk = open_chunk(runs->space);
    if (!chunk)
        return NULL;

    char *run = take_run(chunk, pages);
    link_chunk(runs, chunk);
    return run;
}

void fk__runs_free(fk__runs *runs, const char *run, unsigned pages)
{
    fk__chunk *chunk = fk__space_entry_at(runs->space, run)->chunk;
    unlink_chunk(runs, chunk);
    give_run(chunk, run, pages);
    if (chunk->free_pages == FK__CHUNK_PAGES)
        close_chunk(runs->space, chunk);
    else
        link_chunk(runs, chunk);
}
