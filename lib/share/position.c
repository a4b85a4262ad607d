/*
 * Saves, restores and compares positions.
 *
 * The old and the new worker may not list the same publishers: either can have mapped a new worker
 * first, or removed a dead one first. The ring of a removed publisher cannot be replayed. So a
 * position also counts the messages of removed publishers, and the new worker compares totals to
 * find a gap.
 */
#include "lib/share/position.h"

#include "shm/ring.h"

#include <sys/param.h>

/* A publisher that the origin did not list is either newer, or dead and read to its end. */
static uint64_t next_of(const fk__position *position, const fk__peer *publisher)
{
    for (size_t i = 0; i < position->count; i++)
        if (position->rings[i].number == publisher->number)
            return position->rings[i].next;
    return publisher->number > position->newest ? 0 : fk__ring_head(publisher);
}

void fk__position_save(const fk__sharing *sharing, uint64_t removed_messages,
                       const fk__position *ahead, const fk__message *had, fk_buf *state)
{
    size_t count = 0;
    FK__EACH_PEER (peer, &sharing->peers)
        count++;

    fk_save_number(state, sharing->peers.self.number);
    fk_save_number(state, sharing->table_header.newest);
    fk_save_number(state, removed_messages);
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
    start.removed_messages = fk_restore_number(saved);
    start.count = fk_restore_number(saved);
    if (saved->failed || start.count > saved->rest.len / sizeof *start.rings)
        return -EPROTO;

    fk__position *position = fk_alloc(sizeof start + start.count * sizeof *start.rings);
    if (!position)
        return -ENOMEM;
    *position = start;
    for (size_t i = 0; i < position->count; i++) {
        position->rings[i].number = fk_restore_number(saved);
        position->rings[i].next = fk_restore_number(saved);
    }
    *out = position;
    return 0;
}

/* Messages from removed publishers = the subscriber's total - those from listed publishers. */
bool fk__position_rewind(const fk__position *position, fk__peers *peers, uint64_t removed_messages)
{
    uint64_t had = position->removed_messages, from_listed = 0;

    for (size_t i = 0; i < position->count; i++)
        had += position->rings[i].next;
    FK__EACH_PEER (peer, peers) {
        peer->replayed = next_of(position, peer);
        from_listed += peer->replayed;
    }
    return had >= from_listed + removed_messages;
}

bool fk__position_is_past(const fk__position *position, const fk__message *message)
{
    return message->from && next_of(position, message->from) >= message->until;
}

bool fk__position_is_ahead(const fk__position *position, const fk__peers *peers)
{
    FK__EACH_PEER (peer, peers)
        if (next_of(position, peer) > peer->next)
            return true;
    return false;
}
