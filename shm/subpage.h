/* The pool's layer for small blocks. A subpage is a run cut into equal slots. */
#ifndef SHM_SUBPAGE_H
#define SHM_SUBPAGE_H

#include "shm/runs.h"

enum {
    FK__MAX_SMALL = 28 << 10, /* every larger class is a whole number of pages */
    FK__SMALL_CLASSES = 39,
};

/* Invariant: slots * slot_size fills the pages exactly; no bit from `slots` on is set. */
typedef struct fk__subpage {
    LIST_ENTRY(fk__subpage) link;
    char *base;
    unsigned pages;
    unsigned slot_size;
    unsigned slots;
    unsigned used_slots;
    fk__bitmap used;
} fk__subpage;

typedef LIST_HEAD(fk__subpage_list, fk__subpage) fk__subpage_list;

typedef struct {
    fk__subpage_list partial;
    fk__subpage_list full;
    fk__subpage_list empty; /* at most one, so that a lone block does not cost a run each time */
} fk__small_class;

/* To initialise, zero it and set `runs`. */
typedef struct {
    fk__runs *runs;
    fk__small_class classes[FK__SMALL_CLASSES];
} fk__subpages;

/* Frees the bookkeeping, before the runs are closed. */
void fk__subpages_close(fk__subpages *subpages);

/* `size` is that of a class, up to FK__MAX_SMALL. Returns NULL if there is no room. */
char *fk__subpages_alloc(fk__subpages *subpages, size_t size);
void fk__subpages_free(fk__subpages *subpages, const char *block, size_t size);

/* Frees the runs of the empty subpages. */
void fk__subpages_trim(fk__subpages *subpages);

#endif
