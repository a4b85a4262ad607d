/* Placing, committing and returning whole chunks. */
#include "shm/space.h"

#include "shm/poison.h"

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/param.h>

static const size_t NOWHERE = SIZE_MAX;

int fk__space_open(fk__space *space, int fd)
{
    *space = (fk__space){ 0 };
    int err = fk__arena_open(&space->arena, fd);
    if (!err)
        fk__space_set_goal(space, space->arena.header->budget / FK__CHUNK_SIZE);
    return err;
}

void fk__space_close(fk__space *space)
{
    /* Poison belongs to the address, and would outlive the mapping. */
    for (size_t i = 0; i < space->len; i++)
        if (space->places[i].state != FK__HOLE)
            FK__UNPOISON(fk__arena_chunk(&space->arena, i), FK__CHUNK_SIZE);
    fk__arena_close(&space->arena);
    free(space->places);
}

void fk__space_set_goal(fk__space *space, size_t goal)
{
    space->goal = MIN(goal, space->arena.chunks);
    space->budget = MAX(space->goal, space->committed);
    atomic_store_explicit(&space->arena.header->current_budget, space->goal * FK__CHUNK_SIZE,
                          memory_order_relaxed);
}

static bool commit(fk__space *space, size_t index)
{
    if (space->committed == space->budget || fk__arena_commit(&space->arena, index) < 0)
        return false;
    FK__POISON(fk__arena_chunk(&space->arena, index), FK__CHUNK_SIZE);
    space->places[index] = (fk__place){ .state = FK__IDLE };
    space->committed++;
    return true;
}

/* If the system refuses, the chunk stays idle and counted. */
static void decommit(fk__space *space, size_t index)
{
    if (fk__arena_decommit(&space->arena, index) < 0)
        return;
    FK__UNPOISON(fk__arena_chunk(&space->arena, index), FK__CHUNK_SIZE);
    space->places[index].state = FK__HOLE;
    space->committed--;
}

/* Of the gaps of `count` untaken places, the lowest that needs the fewest commits; or NOWHERE. */
static size_t find_gap(const fk__space *space, size_t count)
{
    size_t ideal = MIN(count, space->committed - space->taken);
    size_t best = NOWHERE, best_idle = 0;
    size_t first = 0, idle = 0; /* the gap that ends at i, and the idle places in it */

    for (size_t i = 0; i < space->len; i++) {
        if (space->places[i].state == FK__TAKEN) {
            first = i + 1;
            idle = 0;
            continue;
        }
        idle += space->places[i].state == FK__IDLE;
        if (i + 1 - first < count)
            continue;
        if (idle == ideal)
            return first;
        if (best == NOWHERE || idle > best_idle) {
            best = first;
            best_idle = idle;
        }
        idle -= space->places[first++].state == FK__IDLE;
    }
    return best;
}

/* Adds up to `count` holes at the end. */
static bool extend(fk__space *space, size_t count)
{
    size_t len = space->len + count;
    if (len > space->arena.chunks)
        len = space->arena.chunks;
    fk__place *places = reallocarray(space->places, len, sizeof *places);
    if (!places)
        return false;
    space->places = places;
    while (space->len < len)
        places[space->len++] = (fk__place){ .state = FK__HOLE };
    return true;
}

/* Commits the holes of a gap. When budget or system refuses, idle chunks elsewhere make room. */
static bool fill_gap(fk__space *space, size_t first, size_t end)
{
    size_t other = space->len;
    for (size_t i = first; i < end; i++) {
        while (space->places[i].state == FK__HOLE && !commit(space, i)) {
            do {
                if (other-- == 0)
                    return false;
            } while (space->places[other].state != FK__IDLE || (first <= other && other < end));
            decommit(space, other);
        }
    }
    return true;
}

char *fk__space_take(fk__space *space, size_t count)
{
    if (count > space->budget - space->taken)
        return NULL;
    size_t first = find_gap(space, count);
    if (first == NOWHERE && extend(space, count))
        first = find_gap(space, count);
    if (first == NOWHERE || !fill_gap(space, first, first + count))
        return NULL;

    for (size_t i = first; i < first + count; i++)
        space->places[i].state = FK__TAKEN;
    space->taken += count;
    return fk__arena_chunk(&space->arena, first);
}

void fk__space_give(fk__space *space, const char *start, size_t count)
{
    fk__place *places = fk__space_place(space, start);
    for (size_t i = 0; i < count; i++) {
        assert(places[i].state == FK__TAKEN && !places[i].chunk && "a chunk is freed whole, once");
        places[i] = (fk__place){ .state = FK__IDLE };
    }
    space->taken -= count;
}

void fk__space_trim(fk__space *space)
{
    for (size_t i = 0; i < space->len && space->committed > space->taken; i++)
        if (space->places[i].state == FK__IDLE && ++space->places[i].idle_trims >= FK__IDLE_TRIMS)
            decommit(space, i);
    fk__space_set_goal(space, space->goal);
}
