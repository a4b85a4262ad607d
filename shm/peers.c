/*
 * Keeps a worker's list of peers in step with the master's peer table. A peer is found by the low
 * bits of its number, which every export id contains, or by a walk over the list if it is dead.
 */
#include "shm/peers.h"

#include "shm/poison.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { SLOTS_PER_STEP = 1024 };

static void insert(fk__peers *peers, fk__peer *peer)
{
    TAILQ_INSERT_TAIL(&peers->list, peer, link);
    peers->by_index[fk__index_of(peer->number)] = peer;
    peers->living++;
}

void fk__peers_init(fk__peers *peers, fk__shared_header *own, const fk__arena *arena)
{
    peers->own = own;
    peers->arena = arena;
    peers->self = (fk__peer){ .shared_header = own, .number = own->header.number };
    TAILQ_INIT(&peers->list);
    insert(peers, &peers->self);
}

int fk__peers_commit_header(fk__peers *peers, uint32_t slot)
{
    if (slot < FK__LOAD(peers->own->committed_slots))
        return 0;

    size_t count = MIN((size_t)slot + SLOTS_PER_STEP, FK__SLOTS);
    size_t size = offsetof(fk__shared_header, slots) + count * sizeof(fk__export_slot);
    if (peers->arena && fk__arena_commit_header(peers->arena, 0, size) < 0)
        return -ENOMEM;
    FK__STORE(peers->own->committed_slots, count);
    return 0;
}

fk__peer *fk__peers_find(const fk__peers *peers, uint64_t number)
{
    fk__peer *living = peers->by_index[fk__index_of(number)];
    if (living && living->number == number)
        return living;
    FK__EACH_PEER (peer, peers)
        if (peer->number == number)
            return peer;
    return NULL;
}

int fk__peers_add(fk__peers *peers, uint64_t generation, uint64_t number, int arena_fd)
{
    fk__peer *peer = fk__peers_find(peers, number);
    if (peer) {
        peer->listed_in = generation;
        return 0;
    }

    void *start;
    size_t size;
    peer = malloc(sizeof *peer);
    int err = peer ? fk__arena_view_all(arena_fd, &start, &size) : -ENOMEM;
    if (err) {
        free(peer);
        return err == -EPROTO ? 0 : err;
    }
    /* A fork inherits ASan's poison, even for addresses that it has not mapped. */
    FK__UNPOISON(start, sizeof(fk__shared_header));
    *peer = (fk__peer){
        .shared_header = start, .size = size, .number = number, .listed_in = generation
    };
    insert(peers, peer);
    return 0;
}

void fk__peers_end_update(fk__peers *peers, uint64_t generation)
{
    peers->generation = peers->self.listed_in = generation;
    FK__EACH_PEER (peer, peers) {
        if (peer->state == FK__PEER_DEAD || peer->listed_in == generation)
            continue;
        peer->state = FK__PEER_DEAD;
        peers->living--;
        if (peers->by_index[fk__index_of(peer->number)] == peer)
            peers->by_index[fk__index_of(peer->number)] = NULL;
    }
}

void fk__peer_free(fk__peer *peer)
{
    munmap((void *)peer->shared_header, peer->size);
    free(peer);
}
