/* The table of a loop's residents. A slot's number is stable, so weak references can name it. */
#include "lib/loop/state.h"

#include <errno.h>
#include <stdlib.h>

static int grow(struct fk__residents *residents)
{
    uint32_t capacity = residents->capacity ? 2 * residents->capacity : 64;

    fk__registration **by_slot = reallocarray(residents->by_slot, capacity, sizeof *by_slot);
    if (!by_slot)
        return -ENOMEM;
    residents->by_slot = by_slot;

    uint32_t *vacant = reallocarray(residents->vacant, capacity, sizeof *vacant);
    if (!vacant)
        return -ENOMEM;
    residents->vacant = vacant;
    residents->capacity = capacity;
    return 0;
}

int fk__loop_register(fk_loop *loop, fk__registration *resident)
{
    struct fk__residents *residents = &loop->residents;
    uint32_t vacancies = residents->used - residents->count;

    if (loop->shutting_down)
        return -ESHUTDOWN;
    if (residents->count == residents->capacity && grow(residents) < 0)
        return -ENOMEM;
    resident->slot = vacancies ? residents->vacant[vacancies - 1] : residents->used++;
    residents->by_slot[resident->slot] = resident;
    residents->count++;
    return 0;
}

void fk__loop_unregister(fk_loop *loop, fk__registration *resident)
{
    struct fk__residents *residents = &loop->residents;

    residents->by_slot[resident->slot] = NULL;
    residents->vacant[residents->used - residents->count] = resident->slot;
    residents->count--;
}

uint32_t fk__loop_registry_size(const fk_loop *loop)
{
    return loop->residents.used;
}

fk__registration *fk__loop_registered_at(const fk_loop *loop, uint32_t slot)
{
    return slot < loop->residents.used ? loop->residents.by_slot[slot] : NULL;
}

uint32_t fk__loop_new_generation(fk_loop *loop)
{
    if (++loop->residents.generation == 0)
        loop->residents.generation = 1;
    return loop->residents.generation;
}

void fk__residents_evict(fk_loop *loop, bool at_once)
{
    for (uint32_t slot = 0; slot < loop->residents.used; slot++) {
        fk__registration *resident = loop->residents.by_slot[slot];
        if (resident)
            resident->evict(resident, at_once);
    }
}

void fk__residents_free(struct fk__residents *residents)
{
    free(residents->by_slot);
    free(residents->vacant);
}
