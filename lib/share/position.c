/* A position has a mark for each publisher that its origin listed. */
#include "lib/share/position.h"

#include "shm/ring.h"

#include <sys/param.h>

/* A publisher without a mark is newer than the origin knew, or was dead and read to its end. */
static uint64_t next_of(const fk__position *position, const fk__peer *publisher)
{
    for (size_t i = 0; i < position->count; i++)
        if (position->marks[i].number == publisher->number)
            return position->marks[i].next;
    return publisher->number > position->newest ? 0 : fk__ring_head(publisher);
}

void fk__position_save(const fk__sharing *sharing, uint64_t forgotten, const fk__position *ahead,
                       const fk__letter *had, fk_buf *state)
{
    size_t count = 0;
    FK__EACH_PEER (peer, &sharing->peers)
        count++;

    fk_save_number(state, sharing->peers.self.number);
    fk_save_number(state, sharing->notice.newest);
    fk_save_number(state, forgotten);
    fk_save_number(state, count);
    FK__EACH_PEER (peer, &sharing->peers) {
        uint64_t next = had && had->from == peer ? had->until : peer->next;
        uint64_t brought = ahead ? next_of(ahead, peer) : 0;
        fk_save_number(state, peer->number);
        fk_save_number(state, MAX(next, brought));
    }
}

int fk__position_restore(fk_saved *saved, fk__position **out)
{
    fk__position start;
    start.origin = fk_restore_number(saved);
    start.newest = fk_restore_number(saved);
    start.forgotten = fk_restore_number(saved);
    start.count = fk_restore_number(saved);
    if (saved->failed || start.count > saved->rest.len / sizeof *start.marks)
        return -EPROTO;

    fk__position *position = fk_alloc(sizeof start + start.count * sizeof *start.marks);
    if (!position)
        return -ENOMEM;
    *position = start;
    for (size_t i = 0; i < position->count; i++) {
        position->marks[i].number = fk_restore_number(saved);
        position->marks[i].next = fk_restore_number(saved);
    }
    *out = position;
    return 0;
}

/* All that the member has had, less that from the listed, is what it has had from the forgotten. */
bool fk__position_rewind(const fk__position *position, fk__peers *peers, uint64_t forgotten)
{
    uint64_t had = position->forgotten, from_listed = 0;

    for (size_t i = 0; i < position->count; i++)
        had += position->marks[i].next;
    FK__EACH_PEER (peer, peers) {
        peer->replayed = next_of(position, peer);
        from_listed += peer->replayed;
    }
    return had >= from_listed + forgotten;
}

bool fk__position_is_past(const fk__position *position, const fk__letter *letter)
{
    return letter->from && next_of(position, letter->from) >= letter->until;
}

bool fk__position_is_ahead(const fk__position *position, const fk__peers *peers)
{
    FK__EACH_PEER (peer, peers)
        if (next_of(position, peer) > peer->next)
            return true;
    return false;
}
