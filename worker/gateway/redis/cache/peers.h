/*
 * Which cache settings each worker has. During a reload they may differ, and a worker that does not
 * cache a key does not invalidate it either: so there are no hits until all agree.
 */
#ifndef WORKER_GATEWAY_REDIS_CACHE_PEERS_H
#define WORKER_GATEWAY_REDIS_CACHE_PEERS_H

#include <fyke/export.h>

#include <stdatomic.h>

/* Shared, and zeroed at first. Old and new programs meet here, so its layout never changes. */
struct peer_list {
    _Atomic uint64_t arrivals;
    struct {
        _Atomic uint64_t pid;
        _Atomic uint64_t settings;
    } workers[FK_WORKER_INDEXES];
};

struct peers {
    struct peer_list *list;
    uint64_t settings; /* a hash; 0 is no cache */
    uint64_t arrivals; /* at the last look */
    bool agree;
};

/* Before the worker's first request. */
void peers_join(struct peers *peers, struct peer_list *list, fk_loop *loop, uint64_t settings);

/* Looks at every worker, which costs a system call for each that differs. */
void peers_look(struct peers *peers);

static inline bool peers_agree(const struct peers *peers)
{
    return peers->agree && peers->arrivals == peers->list->arrivals;
}

#endif
