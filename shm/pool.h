/* The allocator over an arena's body. It belongs to one thread, and its bookkeeping is private. */
#ifndef SHM_POOL_H
#define SHM_POOL_H

#include "shm/arena.h"

#include <stdbool.h>

typedef struct fk__pool fk__pool;

/* Becomes the owner of the arena, and of `fd` even on failure. Returns 0 or -errno. */
int fk__pool_open(fk__pool **out, int fd);

/* Blocks that are still allocated become invalid. */
void fk__pool_close(fk__pool *pool);

const fk__arena *fk__pool_arena(const fk__pool *pool);

/*
 * Allocates at least *size bytes, aligned to 16, and stores in *size how many may be used.
 * Returns NULL, with *size unchanged, when the budget or the system has no more. The last eighth of
 * the budget is kept for blocks of at most 128 KiB.
 */
void *fk__pool_alloc(fk__pool *pool, size_t *size);

/* `size` is what fk__pool_alloc() stored. */
void fk__pool_free(fk__pool *pool, void *block, size_t size);

/* Call once a second: gives back cached blocks and empty chunks that have stayed unused. */
void fk__pool_trim(fk__pool *pool);

/*
 * Changes the budget, within FK__MIN_BUDGET and what the arena has addresses for. If the new budget
 * is lower, the excess memory is released as it is freed.
 */
void fk__pool_set_budget(fk__pool *pool, size_t budget);

/* Bytes that callers hold. */
size_t fk__pool_in_use(const fk__pool *pool);

/* Bytes of the budget that are neither held nor part of that last eighth. */
size_t fk__pool_spare(const fk__pool *pool);

/* The budget last set. More may still be committed, if it was lowered. */
size_t fk__pool_budget(const fk__pool *pool);

/* Bytes of the body that are committed. */
size_t fk__pool_committed(const fk__pool *pool);

enum { FK__MAP_TILES = 256, FK__UNCOMMITTED = 255 };

/*
 * How much of each chunk is in use, for the dashboard. It ends with the last committed chunk. In a
 * large arena, a tile is the mean of several chunks.
 */
typedef struct {
    uint32_t count, chunks_per_tile;
    uint8_t tiles[FK__MAP_TILES]; /* a percentage of the pages, or FK__UNCOMMITTED */
} fk__chunk_map;

void fk__chunk_map_draw(fk__chunk_map *map, const fk__pool *pool);

/* Returns NULL if the bookkeeping is sound, or else the rule that it breaks. Slow: for tests. */
const char *fk__pool_check(const fk__pool *pool);

#endif
