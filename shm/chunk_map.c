/* Drawing the map from the pool's private bookkeeping. */
#include "shm/chunk_map.h"

#include "shm/layers.h"

#include <sys/param.h>

static uint8_t draw_tile(const fk__place *places, size_t count)
{
    size_t usage = 0;
    bool committed = false;
    for (const fk__place *place = places; place < places + count; place++) {
        committed |= place->state != FK__HOLE;
        if (place->state == FK__TAKEN)
            usage += place->chunk ? fk__chunk_usage(place->chunk) : 100;
    }
    return (uint8_t)(committed ? howmany(usage, count) : FK__UNCOMMITTED);
}

void fk__chunk_map_draw(fk__chunk_map *map, const fk__pool *pool)
{
    const fk__place *places = pool->space.places;
    size_t len = pool->space.len;
    while (len > 0 && places[len - 1].state == FK__HOLE)
        len--;

    size_t span = MAX(1, howmany(len, FK__MAP_TILES));
    for (size_t first = 0; first < len; first += span)
        map->tiles[first / span] = draw_tile(places + first, MIN(span, len - first));
    map->chunks_per_tile = (uint32_t)span;
    map->count = (uint32_t)howmany(len, span);
}
