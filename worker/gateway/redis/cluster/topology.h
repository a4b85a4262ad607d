/* A worker's map of a cluster: its nodes, and the master of each slot. It keeps itself current. */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_TOPOLOGY_H
#define WORKER_GATEWAY_REDIS_CLUSTER_TOPOLOGY_H

#include "worker/gateway/redis/cluster/node.h"
#include "worker/gateway/redis/cluster/slot.h"
#include "worker/gateway/redis/cluster/slot_cache.h"

/* Others only read the fields. A node may be freed when the loop runs, unless it has calls. */
struct topology {
    struct node_owner owner;
    TAILQ_HEAD(, node) nodes;
    struct node *seed; /* its name may come to mean another node, so it is never forgotten */
    struct slot_cache *slot_cache;
    fk_timer refresh;
    fk_time refreshed_at;
    bool is_doubted;
    bool got_no_map; /* from the last node that was asked */

    /* As the last reply to CLUSTER SLOTS had it. */
    struct node *masters[SLOT_COUNT]; /* in the order of their first slots */
    size_t master_count;
    bool is_whole;        /* there are masters, and each has an address */
    uint16_t fingerprint; /* of the slots and their masters */

    struct node *by_slot[SLOT_COUNT]; /* redirects correct this one */
};

/* Starts a zeroed topology from the seed's reply to CLUSTER SLOTS. Returns 0 or -ENOMEM. */
int topology_open(struct topology *topology, fk_loop *loop, const fk_redis_options *seed,
                  struct slot_cache *slot_cache, fk_bytes slots);

/* Cancels all calls, and fails later ones. The nodes stay until topology_clear(). */
void topology_close(struct topology *topology);
void topology_clear(struct topology *topology);

/*
 * The slot's master, or NULL. For NO_SLOT it is the first live master, so that workers agree on it,
 * or failing that the seed.
 */
struct node *topology_find(struct topology *topology, int slot);

/* The node at a URL, which is added if it is new. NULL without memory. */
struct node *topology_node_at(struct topology *topology, const char *url);

/* The map may be out of date: it is fetched soon, though not many times a second. */
void topology_mark_stale(struct topology *topology);

/* Takes note of a MOVED. */
void topology_move(struct topology *topology, int slot, struct node *node);

/* Fetches the map now, then calls `done` with 0 or -errno. Returns 0 or -errno. */
int topology_fetch(struct topology *topology, void (*done)(void *arg, int err), void *arg);

#endif
