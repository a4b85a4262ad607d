/*
 * One Redis server, single or in a cluster: the link that clients share, which is made when it is
 * first needed, and a probe that finds out every second whether the server can serve.
 */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_NODE_H
#define WORKER_GATEWAY_REDIS_CLUSTER_NODE_H

#include "worker/gateway/redis/error.h"

#include <fyke/redis.h>

#include <sys/queue.h>

/* What the nodes of a cluster have in common, or what a single Redis belongs to. */
struct node_owner {
    fk_loop *loop;
    const fk_tls *tls;
    fk_time timeout;

    /* Each may be NULL. */
    void (*on_loss)(void *arg);  /* of a link, or of a server's role as a primary */
    void (*on_ready)(void *arg); /* there is a new link, or the server can serve again */
    /* Only for an address that follows the primary: as in fk_redis_options, by the command. */
    bool (*review)(void *arg, fk_bytes command, bool is_readonly_reply);
    void *arg;

    bool closed;
    fk_time moved_at;  /* connections from before then may lead to a former primary */
    char problem[160]; /* why a node was last out of reach */
};

enum node_role {
    ROLE_UNKNOWN,
    ROLE_PRIMARY,
    ROLE_REPLICA, /* and was never anything else, so perhaps that was meant */
    ROLE_DEMOTED,
};

struct node {
    TAILQ_ENTRY(node) in_cluster;
    struct node_owner *owner;
    fk_redis *redis; /* the link for new commands */
    /* That one first, if it is open. The others end when their calls do. */
    LIST_HEAD(, node_link) links;
    size_t other_links;
    size_t calls; /* under way */
    fk_time used_at;

    fk_timer probe;
    bool is_down;                /* its link has failed, and is not back */
    bool is_silent;              /* a call has timed out, and nothing has come since */
    bool is_diagnosing;          /* a second link asks why the first is silent */
    const struct outage *outage; /* what the last probe found, or NULL */

    enum node_role role;
    fk_time demoted_at;
    fk_time relinked_at; /* when the last connection ended or was set aside */
    bool is_relinking;   /* it asked for a new connection, to look for the primary */

    /* For the topology. */
    uint64_t share; /* of a master, by the last map */
    bool is_listed;
    bool is_master;
    bool is_asked;
    char url[];
};

/*
 * Opens every link that the gateway has to Redis, as fk_redis_open() does. It sets `keepalive`,
 * `tls` to suit the URL, and `timeout` if that is 0.
 */
int node_open_link(const struct node_owner *owner, fk_redis **out, fk_redis_options options);

/* Returns NULL without memory. */
struct node *node_new(struct node_owner *owner, const char *url);

/* Opens the link unless it is open. Returns 0 or -errno. */
int node_connect(struct node *node);

/* Cancels its calls, and closes the link. The next call makes a new one. */
void node_hang_up(struct node *node);

static inline bool node_is_live(const struct node *node)
{
    return !node->is_down && !node->is_silent;
}

/* Why it cannot serve, or NULL. */
const struct outage *node_outage(const struct node *node);

/* Whether it was demoted so lately that its address may yet follow the new primary. */
bool node_is_failing_over(const struct node *node);

/* Probes it now, unless a probe is under way or there is no link. */
void node_probe(struct node *node);

/*
 * As fk_redis_send(). A silent node gives -ENOTCONN at once, so that a long pipeline waits out the
 * timeout once and not in every round.
 */
int node_send(struct node *node, fk_redis_frame_fn *done, void *arg, fk_bytes commands,
              size_t count);

/* The same for one command, on a new link with no database, which a running script lets through. */
int node_send_aside(struct node *node, fk_redis_frame_fn *done, void *arg, fk_bytes command);

#endif
