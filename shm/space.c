/*
 * Finds room for whole chunks, commits them, and returns them to the system. A freed chunk stays
 * committed for a few seconds and is reused first, so a steady load makes no system calls.
 */
#include "shm/space.h"

#include "shm/poison.h"

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

static const size_t NOWHERE = SIZE_MAX;

int fk__space_open(fk__space *space, int fd)
{
    *space = (fk__space){ 0 };
    int err = fk__arena_open(&space->arena, fd);
    if (!err)
        fk__space_set_target(space, space->arena.header->budget / FK__CHUNK_SIZE);
    return err;
}

void fk__space_close(fk__space *space)
{
    /* ASan's poison is tied to addresses, and would outlive the mapping. */
    for (size_t i = 0; i < space->len; i++)
        if (space->entries[i].state != FK__HOLE)
            FK__UNPOISON(fk__arena_chunk(&space->arena, i), FK__CHUNK_SIZE);
    fk__arena_close(&space->arena);
    free(space->entries);
}

void fk__space_set_target(fk__space *space, size_t target)
{
    space->target = MIN(target, space->arena.chunks);
    space->budget = MAX(space->target, space->committed);
    atomic_store_explicit(&space->arena.header->current_budget, space->target * FK__CHUNK_SIZE,
                          memory_order_relaxed);
}

/*
 * A huge block is about to be filled, and mapping its pages in one call costs about half as much as
 * a fault on each. If the kernel refuses, they fault as usual.
 */
static bool commit(fk__space *space, size_t index, bool is_huge)
{
    if (space->committed == space->budget || fk__arena_commit(&space->arena, index) < 0)
        return false;
    if (is_huge)
        madvise(fk__arena_chunk(&space->arena, index), FK__CHUNK_SIZE, MADV_POPULATE_WRITE);
    FK__POISON(fk__arena_chunk(&space->arena, index), FK__CHUNK_SIZE);
    space->entries[index] = (fk__space_entry){ .state = FK__IDLE };
    space->committed++;
    return true;
}

/* If the system refuses, the chunk stays idle and counted. */
static void decommit(fk__space *space, size_t index)
{
    if (fk__arena_decommit(&space->arena, index) < 0)
        return;
    FK__UNPOISON(fk__arena_chunk(&space->arena, index), FK__CHUNK_SIZE);
    space->entries[index].state = FK__HOLE;
    space->committed--;
}

/* The lowest gap of `count` free chunks among those that need the fewest commits, or NOWHERE. */
static size_t find_gap(const fk__space *space, size_t count)
{
    size_t ideal = MIN(count, space->committed - space->taken);
    size_t best = NOWHERE, best_idle = 0;
    size_t first = 0, idle = 0; /* the gap that ends at i, and the idle entries in it */

    for (size_t i = 0; i < space->len; i++) {
        if (space->entries[i].state == FK__TAKEN) {
            first = i + 1;
            idle = 0;
            continue;
        }
        idle += space->entries[i].state == FK__IDLE;
        if (i + 1 - first < count)
            continue;
        if (idle == ideal)
            return first;
        if (best == NOWHERE || idle > best_idle) {
            best = first;
            best_idle = idle;
        }
        idle -= space->entries[first++].state == FK__IDLE;
    }
    return best;
}

/* Adds up to `count` holes at the end. */
static bool extend(fk__space *space, size_t count)
{
    size_t len = space->len + count;
    if (len > space->arena.chunks)
        len = space->arena.chunks;
    fk__space_entry *entries = reallocarray(space->entries, len, sizeof *entries);
    if (!entries)
        return false;
    space->entries = entries;
    while (space->len < len)
        entries[space->len++] = (fk__space_entry){ .state = FK__HOLE };
    return true;
}

/*
 * Commits the holes of a gap. If that is refused, it decommits idle chunks elsewhere and retries.
 */
static bool fill_gap(fk__space *space, size_t first, size_t end)
{
    size_t other = space->len;
    for (size_t i = first; i < end; i++) {
        while (space->entries[i].state == FK__HOLE && !commit(space, i, end - first > 1)) {
            do {
                if (other-- == 0)
                    return false;
            } while (space->entries[other].state != FK__IDLE || (first <= other && other < end));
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
        space->entries[i].state = FK__TAKEN;
    space->taken += count;
    return fk__arena_chunk(&space->arena, first);
}

void fk__space_release(fk__space *space, const char *start, size_t count)
{
    fk__space_entry *entries = fk__space_entry_at(space, start);
    for (size_t i = 0; i < count; i++) {
        assert(entries[i].state == FK__TAKEN && !entries[i].chunk &&
               "a chunk is freed whole, once");
        entries[i] = (fk__space_entry){ .state = FK__IDLE };
    }
    space->taken -= count;
}

void fk__space_trim(fk__space *space)
{
    for (size_t i = 0; i < space->len && space->committed > space->taken; i++)
        if (space->entries[i].state == FK__IDLE && ++space->entries[i].idle_trims >= FK__IDLE_TRIMS)
            decommit(space, i);
    fk__space_set_target(space, space->target);
}
