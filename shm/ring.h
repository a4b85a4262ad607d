/*
 * Broadcast. Each worker has a ring of ids, numbered from 0, and shows in its own board how far it
 * has read every ring, its own included. A publisher keeps what any listener still needs, but may
 * leave one out. That one then finds the ring's tail past its cursor.
 */
#ifndef SHM_RING_H
#define SHM_RING_H

#include "shm/peers.h"

static inline uint64_t fk__ring_head(const fk__peer *publisher)
{
    return FK__LOAD(publisher->shared_header->header.published);
}

static inline uint64_t fk__ring_tail(const fk__peer *publisher)
{
    return FK__LOAD(publisher->shared_header->tail);
}

/* The entry of a message below the head. It may be overwritten at any time: check what it names. */
static inline const fk__ring_entry *fk__ring_at(const fk__peer *publisher, uint64_t sequence)
{
    return &publisher->shared_header->ring[sequence % FK__RING];
}

/* Appends to this worker's ring, which must have room; or drops the oldest from it. */
void fk__ring_push(fk__peers *peers, uint64_t id, int64_t time);
void fk__ring_pop(fk__peers *peers);

/* The first message of this worker's that is still needed: by anyone, and by those waited for. */
typedef struct {
    uint64_t by_any, by_awaited;
    uint64_t pulses; /* of those waited for that need the oldest: it changes while one is at work */
} fk__ring_needs;

fk__ring_needs fk__ring_survey(const fk__peers *peers);

/* Stops waiting for the listeners that need the oldest message, until they move. */
void fk__ring_leave_out(fk__peers *peers);

/* Shows that this worker is not stalled, though its cursors stand still. */
void fk__ring_pulse(fk__peers *peers);

/* Has publishers keep messages for this worker. Then set each `next` to its ring's head. */
void fk__ring_listen(fk__peers *peers, bool listening);

/* Shows each living peer its `adopted` and, unless `holding`, its `next`. */
void fk__ring_announce(fk__peers *peers, bool holding);

/* How many more members that left this worker have caught up somewhere, since the last call. */
uint64_t fk__ring_count_adoptions(fk__peers *peers);

#endif
