/*
 * The shard table: who owns each shard, and who should. The master and all workers map it, and it
 * lasts through reloads, so no field may move. Every change is one store or compare-and-swap, so a
 * process that is killed or stopped leaves nothing half done.
 *
 * The master gives each shard a slot, and each slot a worker. That worker takes the shard by
 * changing its ownership, a word that has the owner's number, a count of its changes, and a flag:
 *
 *   start    (taker)   no owner -> taker
 *   offer    (owner)   owner -> owner, moving
 *   commit   (taker)   owner, moving -> taker
 *   cancel   (either)  owner, moving -> owner
 *   release  (master)  a dead owner, moving or not -> the keeper of a current copy, or no owner
 *
 * lib/shard/move.c has the protocol.
 */
#ifndef SHM_SHARD_TABLE_H
#define SHM_SHARD_TABLE_H

#include "shm/shared_header.h"

#include <stdalign.h>
#include <stdbool.h>

/* Of the table, the mail and a saved shard. Programs that differ in it cannot share shards. */
enum { FK__SHARD_FORMAT = 2 };

enum { FK__SHARDS = 4096, FK__SHARD_SLOTS = 1024, FK__NUMBER_BITS = 40 };

/* 0 until the shard first starts. */
typedef uint64_t fk__ownership;

/* What a slot's worker takes. Each includes those before it. */
typedef enum {
    FK__TAKES_ORPHANS,   /* shards with no owner; it is about to be replaced */
    FK__TAKES_SHARDS,    /* from other workers too */
    FK__TAKES_FOLLOWERS, /* the connections that follow its shards */
} fk__shard_role;

typedef struct {
    /* The master writes these. */
    uint64_t key[2];                           /* of the hash */
    _Atomic uint32_t generation;               /* of its program */
    _Atomic bool is_on_trial;                  /* that program's reload can still be undone */
    _Atomic uint64_t workers[FK__SHARD_SLOTS]; /* by slot: a role above a number, or 0 */
    _Atomic uint16_t slots[FK__SHARDS];

    _Atomic uint32_t refused; /* the generation of the last worker that could not take a shard */
    _Atomic uint64_t tried;   /* raised for each shard that a worker has restored on trial */
    _Atomic uint64_t changes; /* raised after any change, and followed by a wake-up for all */
    alignas(FK__CACHE_LINE) _Atomic fk__ownership owners[FK__SHARDS];

    /*
     * The number of a former owner whose copy is still the latest state, or 0. Only the shard's
     * owner sets it. The owner and the master clear it.
     */
    _Atomic uint64_t keepers[FK__SHARDS];
} fk__shard_table;

/* The worker's number in an ownership or in a slot's word, or 0. */
static inline uint64_t fk__number_in(uint64_t word)
{
    return word % (1ULL << FK__NUMBER_BITS);
}

static inline bool fk__is_moving(fk__ownership ownership)
{
    return ownership >> FK__NUMBER_BITS & 1;
}

/* Replaces *seen and updates it, unless another process has changed the ownership first. */
static inline bool fk__change_owner(fk__shard_table *table, unsigned shard, fk__ownership *seen,
                                    uint64_t owner, bool moving)
{
    fk__ownership expected = *seen;
    uint64_t count = (expected >> (FK__NUMBER_BITS + 1)) + 1;
    fk__ownership next = (count << 1 | moving) << FK__NUMBER_BITS | owner;

    if (!atomic_compare_exchange_strong(&table->owners[shard], &expected, next))
        return false;
    *seen = next;
    return true;
}

/* The worker that should own the shard, if it has at least this role; or 0. */
static inline uint64_t fk__taker_of(const fk__shard_table *table, unsigned shard,
                                    fk__shard_role role)
{
    uint64_t word = FK__LOAD(table->workers[FK__LOAD(table->slots[shard]) % FK__SHARD_SLOTS]);

    return word >> FK__NUMBER_BITS >= role ? fk__number_in(word) : 0;
}

#endif
