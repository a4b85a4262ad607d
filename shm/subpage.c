/*
 * Allocates small blocks. A subpage has a bit for each slot, and each size class has lists of its
 * subpages. A block finds its subpage through its chunk, which records one for each page.
 */
#include "shm/subpage.h"

#include "shm/size_class.h"

#include <assert.h>
#include <stdlib.h>

/* The fewest pages that slots of this size fill exactly: 1, 2, 3, 5 or 7. */
static unsigned pages_for(size_t slot_size)
{
    unsigned pages = 1;
    while ((size_t)pages * FK__PAGE_SIZE % slot_size)
        pages++;
    return pages;
}

/* Where the chunk records the subpage of the page at `address`. */
static fk__subpage **record_of(const fk__runs *runs, const char *address)
{
    fk__chunk *chunk = fk__space_entry_at(runs->space, address)->chunk;
    return &chunk->subpages[fk__chunk_page(chunk, address)];
}

static void record(const fk__runs *runs, const char *run, unsigned pages, fk__subpage *subpage)
{
    fk__subpage **records = record_of(runs, run);
    for (unsigned i = 0; i < pages; i++)
        records[i] = subpage;
}

static fk__subpage *create(fk__runs *runs, size_t slot_size)
{
    fk__subpage *subpage = calloc(1, sizeof *subpage);
    if (!subpage)
        return NULL;
    subpage->pages = pages_for(slot_size);
    subpage->slot_size = (unsigned)slot_size;
    subpage->slots = subpage->pages * FK__PAGE_SIZE / subpage->slot_size;
    subpage->base = fk__runs_alloc(runs, subpage->pages);
    if (!subpage->base) {
        free(subpage);
        return NULL;
    }
    record(runs, subpage->base, subpage->pages, subpage);
    return subpage;
}

static void destroy_all(fk__runs *runs, fk__subpage_list *list)
{
    fk__subpage *subpage, *next;
    LIST_FOREACH_SAFE (subpage, list, link, next) {
        record(runs, subpage->base, subpage->pages, NULL);
        fk__runs_free(runs, subpage->base, subpage->pages);
        free(subpage);
    }
    LIST_INIT(list);
}

static void move(fk__subpage *subpage, fk__subpage_list *list)
{
    LIST_REMOVE(subpage, link);
    LIST_INSERT_HEAD(list, subpage, link);
}

/* The subpage to allocate from, which is then first among the partial ones; or NULL. */
static fk__subpage *with_room(fk__runs *runs, fk__small_class *lists, size_t slot_size)
{
    if (!LIST_EMPTY(&lists->partial))
        return LIST_FIRST(&lists->partial);

    fk__subpage *subpage = LIST_FIRST(&lists->empty);
    if (subpage)
        LIST_REMOVE(subpage, link);
    else
        subpage = create(runs, slot_size);
    if (subpage)
        LIST_INSERT_HEAD(&lists->partial, subpage, link);
    return subpage;
}

char *fk__subpages_alloc(fk__subpages *subpages, size_t size)
{
    fk__small_class *lists = &subpages->classes[fk__class_of(size)];
    fk__subpage *subpage = with_room(subpages->runs, lists, size);
    if (!subpage)
        return NULL;

    unsigned slot = fk__bitmap_find(&subpage->used, 0, false);
    fk__bitmap_flip(&subpage->used, slot, 1);
    if (++subpage->used_slots == subpage->slots)
        move(subpage, &lists->full);
    return subpage->base + slot * size;
}

void fk__subpages_free(fk__subpages *subpages, const char *block, size_t size)
{
    fk__small_class *lists = &subpages->classes[fk__class_of(size)];
    fk__subpage *subpage = *record_of(subpages->runs, block);
    assert(subpage && subpage->slot_size == size && "a block is freed with the size it was given");

    unsigned slot = (unsigned)(block - subpage->base) / subpage->slot_size;
    assert(fk__bitmap_all(&subpage->used, slot, 1, true) && "a slot is freed once");
    fk__bitmap_flip(&subpage->used, slot, 1);
    if (subpage->used_slots-- == subpage->slots)
        move(subpage, &lists->partial);
    if (subpage->used_slots == 0) {
        destroy_all(subpages->runs, &lists->empty);
        move(subpage, &lists->empty);
    }
}

void fk__subpages_trim(fk__subpages *subpages)
{
    for (unsigned i = 0; i < FK__SMALL_CLASSES; i++)
        destroy_all(subpages->runs, &subpages->classes[i].empty);
}

void fk__subpages_close(fk__subpages *subpages)
{
    for (unsigned i = 0; i < FK__SMALL_CLASSES; i++) {
        destroy_all(subpages->runs, &subpages->classes[i].partial);
        destroy_all(subpages->runs, &subpages->classes[i].full);
    }
    fk__subpages_trim(subpages);
}
