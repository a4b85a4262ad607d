/* Runs of pages within one chunk. */
#include "shm/chunk.h"

#include <assert.h>
#include <stdlib.h>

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

fk__chunk *fk__chunk_new(char *base)
{
    fk__chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return NULL;
    chunk->base = base;
    chunk->free_pages = FK__CHUNK_PAGES;
    chunk->longest_run = FK__CHUNK_PAGES;
    return chunk;
}

char *fk__chunk_take(fk__chunk *chunk, unsigned pages)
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

void fk__chunk_give(fk__chunk *chunk, const char *run, unsigned pages)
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
