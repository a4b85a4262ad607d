/* Returning live connections to the master, so that other workers take them over. */
#ifndef WORKER_MIGRATION_H
#define WORKER_MIGRATION_H

#include "worker/intake.h"
#include "worker/state_versions.h"

/* In place of a count: all that can move, marking the others for the drain event. */
#define FK__EVERY_CONNECTION UINT64_MAX

typedef struct {
    const fk__intake *intake;
    fk_watch queue; /* watched during a pass over the channels */
    fk_timer next_pass;
    fk__state_versions heirs; /* what the master has said that they read */

    uint64_t wanted; /* how many are still to go; 0 while it rests */
    fk_time give_up_at;
    fk_time widen_at;  /* until then, no more channels are disturbed than are wanted */
    size_t allowance;  /* how much more unsent output may go along */
    uint32_t slot;     /* where this pass has got to */
    uint64_t restless; /* how many it has found that are not quiet yet */

    /* Restless channels are paused in ever longer spells, with time to read in between. */
    bool pausing;
    fk_time spell, spell_end;
} fk__migration;

/* Returns 0 or -errno. A zeroed one may be closed too. */
int fk__migration_open(fk__migration *migration, const fk__intake *intake);
void fk__migration_close(fk__migration *migration);

/* Moves up to `count` connections, in place of any earlier order, and gives up after `patience`. */
void fk__migration_start(fk__migration *migration, uint64_t count, fk_time patience);

/* Sends a state that belongs to no connection. Returns 0, -EPIPE at a stop, or -errno. */
int fk__migration_hand_over(const fk__migration *migration, fk_bytes state);

/* Keeps the connections that are left. It does so itself if the master takes no more. */
void fk__migration_stop(fk__migration *migration);

#endif
