/* The pool's layer of runs: adjacent pages within a chunk. */
#ifndef SHM_RUNS_H
#define SHM_RUNS_H

#include "shm/bitmap.h"
#include "shm/space.h"

#include <bsd/sys/queue.h>

enum {
    FK__CHUNK_PAGES = FK__BITS,
    FK__PAGE_SIZE = FK__CHUNK_SIZE / FK__CHUNK_PAGES,
};

/* A chunk that is cut into runs. */
typedef struct fk__chunk {
    LIST_ENTRY(fk__chunk) link;
    unsigned list; /* which of the lists by usage it is in */
    unsigned free_pages;
    unsigned longest_run; /* of free pages */
    char *base;
    fk__bitmap used;
    struct fk__subpage *subpages[FK__CHUNK_PAGES]; /* for each page, the subpage it is in */
} fk__chunk;

/* Works out what `longest_run` should be. */
unsigned fk__chunk_longest_run(const fk__chunk *chunk);

/* The percentage in use, rounded up, but 100 only when no page is free. */
unsigned fk__chunk_usage(const fk__chunk *chunk);

static inline unsigned fk__chunk_page(const fk__chunk *chunk, const char *address)
{
    return (unsigned)((size_t)(address - chunk->base) / FK__PAGE_SIZE);
}

/* The lists by usage. All but the first, of new chunks, are named for their lowest percentage. */
enum { FK__INIT, FK__Q0, FK__Q25, FK__Q50, FK__Q75, FK__Q100, FK__LISTS };

/* Run lengths are spaced like size classes: 0, 1 to 8, 10, 12, 14, 16, 20 ... 512 pages. */
enum { FK__BINS = 33 };

/* A list is binned by each chunk's longest free run, so a search takes constant time. */
typedef struct {
    uint64_t occupied; /* bit i is set iff bins[i] has a chunk */
    LIST_HEAD(, fk__chunk) bins[FK__BINS];
} fk__chunk_list;

/* To initialise, zero it and set `space`. Invariant: no listed chunk is empty. */
typedef struct {
    fk__space *space;
    size_t free_pages; /* in the listed chunks */
    fk__chunk_list lists[FK__LISTS];
} fk__runs;

/* Frees the bookkeeping, before the space is closed. */
void fk__runs_close(fk__runs *runs);

/* `pages` is one of the run lengths above. Returns NULL if there is no room. */
char *fk__runs_alloc(fk__runs *runs, unsigned pages);

/* A chunk that this empties goes back to the space. */
void fk__runs_free(fk__runs *runs, const char *run, unsigned pages);

/* The listed chunk that fk__runs_alloc() would use, or NULL if it needs a new one. */
fk__chunk *fk__runs_find(const fk__runs *runs, unsigned pages);

/* The bin of the longest run length that is at most `pages`. */
unsigned fk__runs_bin(unsigned pages);

/* The list that a chunk should move to at its present usage, which may be the one it is in. */
unsigned fk__runs_list_for(const fk__chunk *chunk);

#endif
