/*
 * The part of the cache that all workers write. It holds neither pointers nor values, and each
 * word stands alone, so a worker may die between any two stores.
 *
 * A key's stamp only grows. An entry is good while the stamp is what it was before its GET was
 * sent, so raising it also defeats a fill that is under way.
 */
#ifndef WORKER_GATEWAY_REDIS_CACHE_DIRECTORY_H
#define WORKER_GATEWAY_REDIS_CACHE_DIRECTORY_H

#include <fyke/export.h>

#include <stdatomic.h>

enum { DIRECTORY_BUCKETS = 1 << 16, DIRECTORY_WAYS = 4 };

/* Its hints are only that: whoever pins one checks the entry itself. */
struct bucket {
    _Alignas(64) _Atomic uint64_t stamp;
    _Atomic fk_export_id ids[DIRECTORY_WAYS];
    _Atomic uint32_t tags[DIRECTORY_WAYS];
};

struct directory {
    _Atomic uint64_t seed;
    _Atomic uint64_t flushes;      /* a part of every stamp */
    _Atomic fk_time complained_of; /* the last start of the server at which tracking failed */
    struct bucket buckets[DIRECTORY_BUCKETS];
    _Atomic fk_time leases[]; /* for each worker and Redis: until when its entries may be served */
};

/* Zeroed memory of this size is an empty directory, once each worker has opened it. */
size_t directory_size(size_t redis_count);
void directory_open(struct directory *directory);

/* Where a key belongs, whichever Redis it is of: two URLs may lead to the same data. */
struct place {
    struct bucket *bucket;
    uint32_t tag;
};

struct place directory_place(struct directory *directory, fk_bytes key);

static inline uint64_t directory_stamp(const struct directory *directory, struct place place)
{
    return directory->flushes + place.bucket->stamp;
}

/* Returns the hint that made way, or 0. */
fk_export_id directory_hint(struct place place, fk_export_id id);

#endif
