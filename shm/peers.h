/* The workers that this one has met, and its read-only mappings of their arenas. */
#ifndef SHM_PEERS_H
#define SHM_PEERS_H

#include "shm/shared_header.h"

#include <bsd/sys/queue.h>
#include <stdbool.h>

typedef struct fk__peer {
    TAILQ_ENTRY(fk__peer) link;
    const fk__shared_header *shared_header; /* the start of the mapping */
    size_t size;
    uint64_t number;
    uint64_t listed_in; /* the last generation of the roster that had it */
    bool dead;          /* the master has reaped it */
    bool forgotten;     /* it is in no list, and lasts until its last pin goes */
    size_t pins, pinned_bytes;

    /* As the publisher of a ring that this worker reads. */
    uint64_t next, replayed; /* the first message not delivered: to all, or to one latecomer */
    uint64_t adopted;        /* members that came from it */

    /* As a reader of this worker's ring. */
    uint64_t left_out_before; /* it is not waited for while its cursor is below this */
    uint64_t adoptions_seen;
} fk__peer;

typedef struct {
    fk__shared_header *own;
    const fk__arena *arena; /* that holds `own`, or NULL if the heap does */
    fk__peer self;
    TAILQ_HEAD(, fk__peer) list; /* from `self` on; with the dead, until they are forgotten */
    size_t living;
    uint64_t generation; /* of the roster, as far as it is applied */
    fk__peer *by_index[FK__INDEXES];
} fk__peers;

#define FK__EACH_PEER(peer, peers)                                                                 \
    for (fk__peer * (peer) = TAILQ_FIRST(&(peers)->list); peer; (peer) = TAILQ_NEXT(peer, link))

/* `peers` is zeroed. */
void fk__peers_init(fk__peers *peers, fk__shared_header *own, const fk__arena *arena);

/*
 * Has the system back the own board up to this slot, so that touching it cannot raise SIGBUS. Pins
 * and cursors come before slot 0. Returns 0 or -ENOMEM.
 */
int fk__peers_back_shared_header(fk__peers *peers, uint32_t slot);

/* The roster test: whether every worker that can be running has been met. */
static inline bool fk__peers_are_current(const fk__peers *peers)
{
    return FK__LOAD(peers->own->header.peer_table_generation) <= peers->generation;
}

/*
 * Applies a generation of the roster: meet each worker in it, then settle, which marks the others
 * as dead. A worker of another layout is passed over. Meeting returns 0 or -errno.
 */
int fk__peers_meet(fk__peers *peers, uint64_t generation, uint64_t number, int arena_fd);
void fk__peers_settle(fk__peers *peers, uint64_t generation);

/* The listed peer with this number, dead or alive, or NULL. */
fk__peer *fk__peers_find(const fk__peers *peers, uint64_t number);

/* The living peer that could have made this id, or NULL. */
static inline fk__peer *fk__peers_owner(const fk__peers *peers, uint64_t id)
{
    return peers->by_index[fk__index_of(id >> FK__OWNER_SHIFT)];
}

/* Unmaps and frees a peer that is in no list. */
void fk__peer_free(fk__peer *peer);

#endif
