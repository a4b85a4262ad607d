/* A set of 512 bits: the pages of a chunk, or the slots of a subpage. */
#ifndef SHM_BITMAP_H
#define SHM_BITMAP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>

enum { FK__BITS = 512 };

typedef struct {
    uint64_t words[FK__BITS / 64];
} fk__bitmap;

/* The first bit at or after `from` that has this value, or FK__BITS. */
static inline unsigned fk__bitmap_find(const fk__bitmap *map, unsigned from, bool value)
{
    for (; from < FK__BITS; from += 64 - from % 64) {
        uint64_t word = map->words[from / 64];
        uint64_t matches = (value ? word : ~word) >> from % 64;
        if (matches)
            return from + (unsigned)__builtin_ctzll(matches);
    }
    return FK__BITS;
}

/* Whether `count` bits from `first` all have this value. */
static inline bool fk__bitmap_all(const fk__bitmap *map, unsigned first, unsigned count, bool value)
{
    return fk__bitmap_find(map, first, !value) >= first + count;
}

static inline void fk__bitmap_flip(fk__bitmap *map, unsigned first, unsigned count)
{
    while (count) {
        unsigned room = 64 - first % 64;
        unsigned here = MIN(count, room);
        map->words[first / 64] ^= UINT64_MAX >> (64 - here) << first % 64;
        first += here;
        count -= here;
    }
}

static inline unsigned fk__bitmap_count(const fk__bitmap *map)
{
    unsigned count = 0;
    for (unsigned i = 0; i < FK__BITS / 64; i++)
        count += (unsigned)__builtin_popcountll(map->words[i]);
    return count;
}

#endif
