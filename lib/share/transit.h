/*
 * Members on their way from this worker to another. Until they have caught up there, this one shows
 * no progress to the publishers, which therefore keep every message that those members still need.
 */
#ifndef LIB_SHARE_TRANSIT_H
#define LIB_SHARE_TRANSIT_H

#include "lib/share/sharing.h"

typedef struct {
    fk__sharing *sharing;
    fk_timer check; /* pending while it holds */
    uint64_t count; /* the caller adds each member that has left */
    fk_time first_save, last_save;
} fk__transit;

void fk__transit_init(fk__transit *transit, fk__sharing *sharing);
void fk__transit_close(fk__transit *transit);

/* Holds for a member that may leave in this turn. Returns 0, or -EAGAIN if it must wait. */
int fk__transit_hold(fk__transit *transit);

/* Shows the peers as much of this worker's progress as it may. */
void fk__transit_announce(fk__transit *transit);

#endif
