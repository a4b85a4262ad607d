/* A picture of an arena: how much of each chunk is in use. */
#ifndef SHM_CHUNK_MAP_H
#define SHM_CHUNK_MAP_H

#include "shm/pool.h"

enum { FK__MAP_TILES = 256, FK__UNCOMMITTED = 255 };

/* It ends with the last committed chunk. In a large arena, a tile is the mean of several. */
typedef struct {
    uint32_t count, chunks_per_tile;
    uint8_t tiles[FK__MAP_TILES]; /* a percentage of the pages, or FK__UNCOMMITTED */
} fk__chunk_map;

void fk__chunk_map_draw(fk__chunk_map *map, const fk__pool *pool);

#endif
