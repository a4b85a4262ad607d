/* One chunk cut into runs of pages. A bit marks each used page, so free neighbours are one run. */
#ifndef SHM_CHUNK_H
#define SHM_CHUNK_H

#include "shm/arena.h"
#include "shm/bitmap.h"

#include <bsd/sys/queue.h>

enum {
    FK__CHUNK_PAGES = FK__BITS,
    FK__PAGE_SIZE = FK__CHUNK_SIZE / FK__CHUNK_PAGES,
};

typedef struct fk__chunk {
    LIST_ENTRY(fk__chunk) link;
    unsigned list; /* which of the lists by usage it is in */
    unsigned free_pages;
    unsigned longest_run; /* of free pages */
    char *base;
    fk__bitmap used;
    struct fk__subpage *subpages[FK__CHUNK_PAGES]; /* of each page that is part of one */
} fk__chunk;

/* Describes an empty chunk at `base`. Returns NULL without memory. Release it with free(). */
fk__chunk *fk__chunk_new(char *base);

/* Takes the front of the lowest free run that is long enough, of which there must be one. */
char *fk__chunk_take(fk__chunk *chunk, unsigned pages);
void fk__chunk_give(fk__chunk *chunk, const char *run, unsigned pages);

/* Works out what `longest_run` should be. */
unsigned fk__chunk_longest_run(const fk__chunk *chunk);

/* The percentage in use, rounded up, but 100 only when no page is free. */
unsigned fk__chunk_usage(const fk__chunk *chunk);

static inline unsigned fk__chunk_page(const fk__chunk *chunk, const char *address)
{
    return (unsigned)((size_t)(address - chunk->base) / FK__PAGE_SIZE);
}

#endif
