/* An arena's body in whole chunks: which are taken, which are committed, and the budget. */
#ifndef SHM_SPACE_H
#define SHM_SPACE_H

#include "shm/arena.h"

/* How many trims an empty chunk stays committed for. */
enum { FK__IDLE_TRIMS = 5 };

/* The place of one chunk. It is a hole, idle (committed only), or taken (and committed). */
typedef struct {
    enum { FK__HOLE, FK__IDLE, FK__TAKEN } state;
    unsigned idle_trims;
    struct fk__chunk *chunk; /* if it is cut into runs; the taker sets and clears it */
} fk__place;

/* Counts are of chunks. Invariant: taken <= committed <= budget. */
typedef struct {
    fk__arena arena;
    fk__place *places; /* grows with use, so that a large budget costs nothing until then */
    size_t len;
    size_t taken;
    size_t committed;
    size_t budget;
    size_t goal; /* the budget, or what it is coming down to as chunks are given back */
} fk__space;

/* Takes `fd`, even on failure. Returns 0 or -errno. */
int fk__space_open(fk__space *space, int fd);
void fk__space_close(fk__space *space);

/* Changes the budget, as far as the arena and what is committed allow. */
void fk__space_set_goal(fk__space *space, size_t goal);

/* Takes `count` adjacent chunks, idle ones if it can. Returns NULL if they cannot be had. */
char *fk__space_take(fk__space *space, size_t count);

/* Makes taken chunks idle. */
void fk__space_give(fk__space *space, const char *start, size_t count);

/* Gives the system the chunks that have been idle for FK__IDLE_TRIMS calls. */
void fk__space_trim(fk__space *space);

/* The place that holds `address`; valid until the next fk__space_take(). */
static inline fk__place *fk__space_place(const fk__space *space, const char *address)
{
    return &space->places[(size_t)(address - space->arena.body) / FK__CHUNK_SIZE];
}

#endif
