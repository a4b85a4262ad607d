/* A publisher's ring, and the cursors of its readers: see ring.h. */
#include "shm/ring.h"

#include <sys/param.h>

void fk__ring_push(fk__peers *peers, uint64_t id, int64_t time)
{
    uint64_t head = fk__ring_head(&peers->self);
    fk__ring_entry *entry = &peers->own->ring[head % FK__RING];

    assert(head - fk__ring_tail(&peers->self) < FK__RING && "a full ring takes nothing");
    FK__STORE(entry->id, id);
    FK__STORE(entry->time, time);
    FK__STORE(peers->own->header.published, head + 1);
}

void fk__ring_pop(fk__peers *peers)
{
    FK__STORE(peers->own->tail, fk__ring_tail(&peers->self) + 1);
}

/* NULL until the reader knows of this worker. */
static const fk__cursor *cursor_of(const fk__peers *peers, const fk__peer *reader)
{
    const fk__cursor *cursor = &reader->shared_header->cursors[fk__index_of(peers->self.number)];

    if (!FK__LOAD(reader->shared_header->committed_slots))
        return NULL;
    return FK__LOAD(cursor->number) == peers->self.number ? cursor : NULL;
}

static uint64_t needed_by(const fk__peers *peers, const fk__peer *reader)
{
    if (reader->state == FK__PEER_DEAD || !FK__LOAD(reader->shared_header->reading))
        return UINT64_MAX;

    const fk__cursor *cursor = cursor_of(peers, reader);
    return cursor ? FK__LOAD(cursor->needed) : 0;
}

/*
 * Pairs with the fence of a new reader: either this scan sees the reader, or the reader starts
 * after every message pushed so far.
 */
fk__ring_needs fk__ring_scan_readers(const fk__peers *peers)
{
    FK__FENCE();
    if (!fk__peers_are_current(peers))
        return (fk__ring_needs){ 0 };

    /*
     * This worker never skips its own deliveries, only the cursor it holds for moving subscribers.
     */
    uint64_t most = FK__LOAD(peers->own->reading) ? peers->self.next : fk__ring_head(&peers->self);
    fk__ring_needs needs = { .by_any = most, .by_awaited = most };
    FK__EACH_PEER (reader, peers) {
        uint64_t needed = needed_by(peers, reader);
        needs.by_any = MIN(needs.by_any, needed);
        if (needed < reader->skipped_before)
            continue;
        needs.by_awaited = MIN(needs.by_awaited, needed);
        if (needed <= fk__ring_tail(&peers->self))
            needs.heartbeats += FK__LOAD(reader->shared_header->heartbeat);
    }
    return needs;
}

void fk__ring_skip_stalled(fk__peers *peers)
{
    FK__EACH_PEER (reader, peers) {
        uint64_t needed = needed_by(peers, reader);
        if (needed <= fk__ring_tail(&peers->self))
            reader->skipped_before = needed + 1;
    }
}

void fk__ring_heartbeat(fk__peers *peers)
{
    FK__STORE(peers->own->heartbeat, FK__LOAD(peers->own->heartbeat) + 1);
}

void fk__ring_set_reading(fk__peers *peers, bool reading)
{
    FK__STORE(peers->own->reading, reading);
    FK__FENCE();
}

void fk__ring_store_cursors(fk__peers *peers, bool holding)
{
    FK__EACH_PEER (publisher, peers) {
        if (publisher->state == FK__PEER_DEAD)
            continue;

        fk__cursor *cursor = &peers->own->cursors[fk__index_of(publisher->number)];
        if (!holding)
            FK__STORE(cursor->needed, publisher->next);
        else if (FK__LOAD(cursor->number) != publisher->number)
            FK__STORE(cursor->needed, 0);
        FK__STORE(cursor->caught_up, publisher->caught_up);
        FK__STORE(cursor->number, publisher->number);
    }
}

uint64_t fk__ring_count_caught_up(fk__peers *peers)
{
    uint64_t count = 0;

    FK__EACH_PEER (reader, peers) {
        const fk__cursor *cursor = cursor_of(peers, reader);
        uint64_t caught_up = cursor ? FK__LOAD(cursor->caught_up) : 0;
        count += caught_up - MIN(caught_up, reader->caught_up_seen);
        reader->caught_up_seen = MAX(caught_up, reader->caught_up_seen);
    }
    return count;
}
