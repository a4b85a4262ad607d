/* One node of a cluster, and the link to it, which is made when it is first needed. */
#ifndef WORKER_GATEWAY_CLUSTER_NODE_H
#define WORKER_GATEWAY_CLUSTER_NODE_H

#include <fyke/redis.h>

#include <sys/queue.h>

/* What the nodes of a cluster have in common. */
struct node_owner {
    fk_loop *loop;
    const fk_tls *tls;
    fk_time timeout;
    void (*on_loss)(void *arg); /* of a link */
    void *arg;
    bool closed;
    char problem[160]; /* why a node was last out of reach */
};

struct node {
    TAILQ_ENTRY(node) in_cluster;
    struct node_owner *owner;
    fk_redis *redis;
    size_t calls; /* under way */
    fk_time used_at;
    bool is_down;   /* its link has failed, and is not back */
    bool is_silent; /* a call has timed out, and nothing has come since */

    /* For the topology. */
    uint64_t share; /* of a master, by the last map */
    bool is_listed;
    bool is_master;
    bool is_asked;
    char url[];
};

/*
 * Opens every link that the gateway has to Redis, as fk_redis_open() does. It sets `tls` to suit
 * the URL, and `timeout` if that is 0.
 */
int node_open_link(const struct node_owner *owner, fk_redis **out, fk_redis_options options);

/* Returns NULL without memory. */
struct node *node_new(struct node_owner *owner, const char *url);

/* Cancels its calls, and closes the link. The next call makes a new one. */
void node_hang_up(struct node *node);

static inline bool node_is_live(const struct node *node)
{
    return !node->is_down && !node->is_silent;
}

/*
 * As fk_redis_send(). A silent node gives -ENOTCONN at once, so that a long pipeline waits out the
 * timeout once and not in every round.
 */
int node_send(struct node *node, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
              size_t count);

#endif
