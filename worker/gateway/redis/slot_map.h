/* A worker's map of a cluster: its nodes, and the master of each slot. It keeps itself current. */
#ifndef WORKER_GATEWAY_REDIS_SLOT_MAP_H
#define WORKER_GATEWAY_REDIS_SLOT_MAP_H

#include "worker/gateway/redis/cluster_route.h"
#include "worker/gateway/redis/slot_cache.h"

/* Every struct node in the map is embedded in a cluster_node. */
struct cluster_node {
    struct node node;
    TAILQ_ENTRY(cluster_node) in_map;
    enum { NOT_LISTED, LISTED, LISTED_AS_MASTER } listing; /* in the last CLUSTER SLOTS */
    uint64_t slots_digest;                                 /* of a master's slots there */
    bool is_fetching;                                      /* it owes a reply to CLUSTER SLOTS */
    char url[];
};

/* Others only read the fields. A node may be freed when the loop runs, unless it has calls. */
struct slot_map {
    struct topology *topology; /* whose masters and unserved slots the map keeps current */
    fk_loop *loop;
    TAILQ_HEAD(, cluster_node) nodes;
    struct node *seed; /* its host name may come to mean another node, so it is never forgotten */
    struct slot_cache *slot_cache;
    fk_timer refresh;
    fk_time refreshed_at;
    bool is_stale;
    bool last_fetch_failed;

    /* As the last reply to CLUSTER SLOTS had it. */
    struct node *masters[SLOT_COUNT]; /* in the order of their first slots */
    bool is_complete;                 /* there are masters, and each has an address */
    uint16_t fingerprint;             /* of the slots and their masters */

    struct node *by_slot[SLOT_COUNT]; /* redirects correct this one */
};

/* Starts a zeroed map from the reply to CLUSTER SLOTS of the node at `url`. 0 or -ENOMEM. */
int slot_map_open(struct slot_map *map, struct topology *topology, const char *url,
                  struct slot_cache *slot_cache, fk_bytes slots);

/* Cancels all calls, and fails later ones. The nodes stay until slot_map_clear(). */
void slot_map_close(struct slot_map *map);
void slot_map_clear(struct slot_map *map);

/*
 * The slot's master, or NULL. For NO_SLOT it is the first live master, so that workers agree on it,
 * or failing that the seed. A master that has only just come back is passed over.
 */
struct node *slot_map_find(struct slot_map *map, int slot);

/* The node at a URL, which is added if it is new. NULL without memory. */
struct node *slot_map_node_at(struct slot_map *map, const char *url);

/* The map may be out of date: it is fetched soon, though at most ten times a second. */
void slot_map_mark_stale(struct slot_map *map);

/* Records a MOVED. */
void slot_map_move(struct slot_map *map, int slot, struct node *node);

/* Fetches the map now, then calls `done` with 0 or -errno. Returns 0 or -errno. */
int slot_map_fetch(struct slot_map *map, void (*done)(void *arg, int err), void *arg);

/*
 * Checks a master's reply to CLUSTER NODES against its `slots_digest`. Returns 0 if it has just
 * those slots and none is migrating, -EACCES if the reply is an error, and otherwise -ESTALE.
 */
int slot_map_check_ownership(uint64_t slots_digest, fk_bytes reply);

#endif
