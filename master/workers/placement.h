/* The master's side of the shard table (shm/shard_table.h): which worker should own each shard. */
#ifndef MASTER_WORKERS_PLACEMENT_H
#define MASTER_WORKERS_PLACEMENT_H

#include "master/workers/worker_process.h"

/* A zeroed one is that of a program without shards, for which every call does nothing. */
typedef struct {
    fk__shard_table *table;
    unsigned count;
    fk__shard_versions versions;
    int slot_count; /* that the shards are spread over */

    bool is_stale;       /* the workers have yet to hear of a change */
    uint64_t changes;    /* the table's, when `moves` was counted */
    uint64_t tried;      /* likewise */
    unsigned moves;      /* shards that their slots' workers have yet to take */
    fk_time stalled_at;  /* if those counts stay the same until then */
    bool is_stalled;     /* so nothing more waits for those moves */
    bool taker_has_died; /* one of this generation, which had shards or was to take some */
} fk__placement;

/*
 * Maps the table and opens the wake-ups, or takes them over, and fills `config`. Returns 0, or
 * -errno having logged why, as when the running server's shards could not move to this program.
 */
int fk__placement_open(fk__placement *placement, fk__shard_config *config,
                       const fk_shard_handler *handler, fk__reload_state *reload_state,
                       uint32_t generation, int workers, bool is_undo);

/* Says that this generation can no longer be undone. */
void fk__placement_commit(const fk__placement *placement);

/* Returns 0 or -ENOMEM. */
int fk__placement_save(const fk__placement *placement, fk__reload_state *reload_state);

/*
 * Spreads the shards evenly over the slots. From one count to another, it moves as few as it can.
 */
void fk__placement_spread(fk__placement *placement, int slot_count);

/* Names the worker in a slot, or NULL. */
void fk__placement_set_worker(fk__placement *placement, int slot, const fk__worker_process *worker);

/*
 * Tells the workers of those changes through `wakeup`, and counts the moves that are left. They
 * stall after `patience` without progress. Returns when to call again, or FK_NEVER.
 */
fk_time fk__placement_update(fk__placement *placement, int wakeup, fk_time now, fk_time patience);

static inline bool fk__placement_is_moving(const fk__placement *placement)
{
    return placement->moves > 0 && !placement->is_stalled;
}

/* Why this generation's workers cannot take the shards over, or NULL. */
const char *fk__placement_failure(const fk__placement *placement);

bool fk__placement_has_shards(const fk__placement *placement, const fk__worker_process *worker);

/* Lets a worker free its copies of the shards that it has passed on. */
void fk__placement_drop_copies(fk__placement *placement, const fk__worker_process *worker);

/*
 * Takes a dead worker's shards from it. Each goes back to the worker that keeps a current copy, or
 * is lost. Returns how many are lost. Its arena must still be mapped.
 */
unsigned fk__placement_release(fk__placement *placement, const fk__worker_process *worker);

#endif
