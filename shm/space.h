/* The pool's lowest layer: an arena's body in whole chunks, and the budget. */
#ifndef SHM_SPACE_H
#define SHM_SPACE_H

#include "shm/arena.h"

/* How many trims an empty chunk stays committed for. */
enum { FK__IDLE_TRIMS = 5 };

/* The state of one chunk: a hole in the file, idle (committed but free), or taken. */
typedef struct {
    enum { FK__HOLE, FK__IDLE, FK__TAKEN } state;
    unsigned idle_trims;
    struct fk__chunk *chunk; /* if it is cut into runs; the taker sets and clears it */
} fk__space_entry;

/* Counts are of chunks. Invariant: taken <= committed <= budget. */
typedef struct {
    fk__arena arena;
    fk__space_entry *entries; /* grows with use, so that a large budget costs nothing until then */
    size_t len;
    size_t taken;
    size_t committed;
    size_t budget;
    size_t target; /* the budget asked for; `budget` falls to it as chunks are returned */
} fk__space;

/* Takes `fd`, even on failure. Returns 0 or -errno. */
int fk__space_open(fk__space *space, int fd);
void fk__space_close(fk__space *space);

/* Changes the budget, as far as the arena and what is committed allow. */
void fk__space_set_target(fk__space *space, size_t target);

/* Takes `count` adjacent chunks, idle ones if it can. Returns NULL if there is no room. */
char *fk__space_take(fk__space *space, size_t count);

/* Makes taken chunks idle. */
void fk__space_release(fk__space *space, const char *start, size_t count);

/* Decommits the chunks that have been idle for FK__IDLE_TRIMS calls. */
void fk__space_trim(fk__space *space);

/* The entry of the chunk that holds `address`; valid until the next fk__space_take(). */
static inline fk__space_entry *fk__space_entry_at(const fk__space *space, const char *address)
{
    return &space->entries[(size_t)(address - space->arena.body) / FK__CHUNK_SIZE];
}

#endif
