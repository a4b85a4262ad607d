/*
 * The rings that carry topic messages between workers.
 *
 * Each worker has one ring in its shared header, for what it publishes. An entry holds the id of an
 * exported message. Messages are numbered from 0: the head is the next number, and the tail the
 * oldest that is kept.
 *
 * A worker that has subscribers reads every ring, its own too. It keeps a cursor for each ring in
 * its own header. The publisher moves its tail up to the slowest cursor. If the ring is full and a
 * reader is stalled, the publisher skips that reader, which later finds the tail past its cursor
 * and knows that it has lost messages.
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

/*
 * The entry of a message below the head. The publisher may overwrite the entry at any time, so
 * validate the export that it names.
 */
static inline const fk__ring_entry *fk__ring_at(const fk__peer *publisher, uint64_t sequence)
{
    return &publisher->shared_header->ring[sequence % FK__RING];
}

/* Appends to this worker's ring, which must have room; or drops the oldest from it. */
void fk__ring_push(fk__peers *peers, uint64_t id, int64_t time);
void fk__ring_pop(fk__peers *peers);

/*
 * The oldest message in this worker's ring that any reader needs, and the same ignoring skipped
 * readers.
 */
typedef struct {
    uint64_t by_any, by_awaited;
    uint64_t heartbeats; /* summed over the slowest readers: it changes while one is busy */
} fk__ring_needs;

fk__ring_needs fk__ring_scan_readers(const fk__peers *peers);

/* Stops waiting for the readers that need the oldest message, until their cursors move. */
void fk__ring_skip_stalled(fk__peers *peers);

/* Shows that this worker is not stalled, though its cursors stand still. */
void fk__ring_heartbeat(fk__peers *peers);

/*
 * Makes publishers keep messages for this worker. Then set each peer's `next` to its ring's head.
 */
void fk__ring_set_reading(fk__peers *peers, bool reading);

/* Stores each living peer's `caught_up` in its cursor, and its `next` too unless `holding`. */
void fk__ring_store_cursors(fk__peers *peers, bool holding);

/* How many subscribers that left this worker have caught up elsewhere since the last call. */
uint64_t fk__ring_count_caught_up(fk__peers *peers);

#endif
