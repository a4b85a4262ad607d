#include "worker/gateway/redis/cache/directory.h"

#include <fyke/integer.h>

#include <stdlib.h>
#include <sys/param.h>

size_t directory_size(size_t redis_count)
{
    return sizeof(struct directory) + FK_WORKER_INDEXES * redis_count * sizeof(fk_time);
}

void directory_open(struct directory *directory)
{
    uint64_t seed;

    arc4random_buf(&seed, sizeof seed);
    atomic_compare_exchange_strong(&directory->seed, &(uint64_t){ 0 }, seed | 1);
}

static uint64_t fold(uint64_t a, uint64_t b)
{
    __extension__ unsigned __int128 product = (unsigned __int128)a * b;

    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The hash is keyed, so that a client cannot aim at the bucket of somebody's hot key. */
struct place directory_place(struct directory *directory, fk_bytes key)
{
    uint64_t seed = directory->seed;
    uint64_t hash = fold(seed ^ key.len, 0x9e3779b97f4a7c15);

    for (size_t at = 0; at < key.len; at += sizeof hash)
        hash = fold(hash ^ fk_load_le(key.ptr + at, MIN(sizeof hash, key.len - at)), seed);
    hash = fold(hash, 0x9e3779b97f4a7c15);
    return (struct place){ &directory->buckets[hash % DIRECTORY_BUCKETS], (uint32_t)(hash >> 32) };
}

/* The way that has this tag, or else an empty one, or else any. */
static size_t choose_way(struct place place, fk_export_id id)
{
    size_t chosen = fold(id, 0x9e3779b97f4a7c15) % DIRECTORY_WAYS;

    for (size_t way = 0; way < DIRECTORY_WAYS; way++) {
        if (place.bucket->tags[way] == place.tag)
            return way;
        if (place.bucket->ids[way] == 0)
            chosen = way;
    }
    return chosen;
}

fk_export_id directory_hint(struct place place, fk_export_id id)
{
    size_t way = choose_way(place, id);

    place.bucket->tags[way] = place.tag;
    return atomic_exchange(&place.bucket->ids[way], id);
}
