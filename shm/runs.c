/* Choosing the chunk for a run, and moving chunks between the lists as their usage changes. */
#include "shm/runs.h"

#include "shm/size_class.h"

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

/* Counting each page as the smallest class, one byte more falls in the class after that length. */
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

static void enlist(fk__runs *runs, fk__chunk *chunk)
{
    chunk->list = fk__runs_list_for(chunk);
    fk__chunk_list *list = &runs->lists[chunk->list];
    unsigned bin = fk__runs_bin(chunk->longest_run);
    LIST_INSERT_HEAD(&list->bins[bin], chunk, link);
    list->occupied |= UINT64_C(1) << bin;
    runs->free_pages += chunk->free_pages;
}

static void delist(fk__runs *runs, fk__chunk *chunk)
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
    fk__chunk *chunk = fk__chunk_new(base);
    if (chunk)
        fk__space_place(space, base)->chunk = chunk;
    else
        fk__space_give(space, base, 1);
    return chunk;
}

static void close_chunk(fk__space *space, fk__chunk *chunk)
{
    fk__space_place(space, chunk->base)->chunk = NULL;
    fk__space_give(space, chunk->base, 1);
    free(chunk);
}

void fk__runs_close(fk__runs *runs)
{
    for (size_t i = 0; i < runs->space->len; i++)
        if (runs->space->places[i].chunk)
            close_chunk(runs->space, runs->space->places[i].chunk);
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
        delist(runs, chunk);
    else
        chunk = open_chunk(runs->space);
    if (!chunk)
        return NULL;

    char *run = fk__chunk_take(chunk, pages);
    enlist(runs, chunk);
    return run;
}

void fk__runs_free(fk__runs *runs, const char *run, unsigned pages)
{
    fk__chunk *chunk = fk__space_place(runs->space, run)->chunk;
    delist(runs, chunk);
    fk__chunk_give(chunk, run, pages);
    if (chunk->free_pages == FK__CHUNK_PAGES)
        close_chunk(runs->space, chunk);
    else
        enlist(runs, chunk);
}
