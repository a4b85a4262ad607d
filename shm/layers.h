/* The inside of a pool, for the pool, its checker and their tests. */
#ifndef SHM_LAYERS_H
#define SHM_LAYERS_H

#include "shm/cache.h"
#include "shm/pool.h"
#include "shm/subpage.h"

/* Each layer draws on the one before it. */
struct fk__pool {
    fk__space space;
    fk__runs runs;
    fk__subpages subpages;
    size_t allocated; /* bytes that have left the layers above: with callers, or in the cache */
    fk__cache cache;
};

#endif
