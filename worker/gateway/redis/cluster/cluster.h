/* A Redis Cluster that takes runs of commands as one Redis would. See docs/cluster.md. */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_CLUSTER_H
#define WORKER_GATEWAY_REDIS_CLUSTER_CLUSTER_H

#include "worker/gateway/redis/cluster/endpoint.h"
#include "worker/gateway/redis/cluster/slot_cache.h"
#include "worker/gateway/redis/command_table.h"
#include "worker/gateway/redis/error.h"

#include <fyke/redis.h>

struct cluster;
struct node;

/* `slots` is the seed's reply to CLUSTER SLOTS. Returns NULL without memory. */
struct cluster *cluster_new(fk_loop *loop, const fk_redis_options *seed,
                            struct slot_cache *slot_cache, fk_bytes slots);

/* Fails the commands under way, at once. Not from one of their callbacks. Takes NULL too. */
void cluster_free(struct cluster *cluster);

/* The commands and the table are lent. The flag outlives the cluster. */
struct run_order {
    fk_bytes commands;
    size_t count;
    struct command_table *table;
    bool *can_transact; /* cleared if a node refuses MULTI */
    fk_redis_frame_fn *done;
    void *arg;
};

/* As backend_send(). Returns 0 or -ENOMEM. */
int cluster_send(struct cluster *cluster, const struct run_order *order);

/* As fk_redis_send(), to the node at `url`, or to any live one if that is NULL. */
int cluster_send_to(struct cluster *cluster, const char *url, fk_redis_frame_fn *done, void *arg,
                    fk_bytes commands, size_t count);

/* As backend_locate() and backend_redirect(). The first returns 0 or -errno. */
int cluster_locate(struct cluster *cluster, struct command_table *table, fk_bytes command,
                   char url[NODE_URL_SIZE]);
enum redirect cluster_redirect(struct cluster *cluster, fk_bytes reply, char url[NODE_URL_SIZE]);

/* The masters, in the order of their first slots. They are lent until the loop runs. */
struct node *const *cluster_masters(const struct cluster *cluster, size_t *count);

/* The URL of each master and replica in turn, from index 0, and then NULL. */
const char *cluster_node_url(const struct cluster *cluster, size_t index);

size_t cluster_count_unserved_slots(const struct cluster *cluster);

/* Puts into words the errors that a single Redis does not have, and -ENOTCONN. */
void cluster_explain(const struct cluster *cluster, int err, struct error *why);

#endif
