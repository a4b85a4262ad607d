/*
 * Takes commands of one slot to its master, through any redirects, and keeps them in order.
 *
 * Were they simply pipelined, one could be turned away and the next one run. So several go as a
 * transaction, which a node runs or turns away whole; if it is turned away, they go one at a time.
 * A script goes in a transaction even alone, so that nothing it returns is taken for a redirect.
 */
#ifndef WORKER_GATEWAY_REDIS_CLUSTER_ERRAND_H
#define WORKER_GATEWAY_REDIS_CLUSTER_ERRAND_H

#include "worker/gateway/redis/cluster/topology.h"

/* What one node is asked, and what came of it. */
struct part {
    struct part *next; /* in its errand */
    fk_bytes command;
    fk_bytes key;   /* unless empty, `command` lacks this last argument, given in RESP */
    size_t members; /* unless 0, `command` is a client's MULTI ... EXEC, of this many in all */
    uint64_t share; /* that the reply must confirm, if `command` is SHARE_QUESTION */
    bool runs_code;

    int err;        /* as cluster_explain() knows them */
    fk_bytes reply; /* kept; of a transaction, EXEC's or else the first error */
};

/* The caller sets the first group of fields and zeroes the rest. */
struct errand {
    struct topology *topology;
    struct part *first, *last; /* those that are not settled */
    int slot;                  /* may be NO_SLOT */
    bool *can_transact;
    void (*done)(void *arg);
    void *arg;

    fk_time deadline;
    fk_timer pause;
    int hops;       /* since the last pause */
    bool is_pinned; /* to the node at which it started */
    bool one_at_a_time;
    bool bare; /* the first part goes without a transaction */

    /* The attempt under way. */
    struct node *node;
    size_t carried; /* parts */
    size_t replies_due;
    size_t framed;      /* commands from MULTI to EXEC, or 0 */
    int err;            /* the first */
    fk_bytes objection; /* the first error reply */
};

/* Starts at `node`, or at the slot's master if that is NULL. May call `done` before it returns. */
void errand_start(struct errand *errand, struct node *node);

/* Ends an errand that is pausing. Closing the topology ends the others. */
void errand_cancel(struct errand *errand);

#endif
