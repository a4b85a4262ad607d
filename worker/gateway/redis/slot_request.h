/* Takes the commands of one slot to its master, through any redirects, and keeps them in order. */
#ifndef WORKER_GATEWAY_REDIS_SLOT_REQUEST_H
#define WORKER_GATEWAY_REDIS_SLOT_REQUEST_H

#include "worker/gateway/redis/slot_map.h"

/* What one node is sent for a client's command (all of it, or one key's share), and the result. */
struct fragment {
    struct fragment *next; /* in its slot request */
    fk_bytes command;
    fk_bytes key;            /* unless empty, `command` lacks this last argument, given in RESP */
    size_t transaction_size; /* unless 0, `command` is a client's MULTI ... EXEC of so many */
    uint64_t slots_digest;   /* that the reply must confirm, if `command` is CLUSTER NODES */
    bool runs_code;

    int err;        /* cluster.c describes each */
    fk_bytes reply; /* kept; of a transaction, EXEC's or else the first error */
};

/* The caller sets the first group of fields and zeroes the rest. */
struct slot_request {
    struct slot_map *map;
    struct fragment *first, *last; /* those that have no result yet */
    int slot;                      /* may be NO_SLOT */
    void (*done)(void *arg);
    void *arg;

    fk_time deadline;
    fk_timer retry;
    int redirects;  /* since the last pause */
    bool is_pinned; /* to the node at which it started */
    bool one_at_a_time;
    bool first_goes_unwrapped;

    /* The attempt under way. */
    struct node *node;
    size_t fragments_sent;
    size_t transaction_size; /* commands from MULTI to EXEC, or 0 */
    size_t replies_due;
    int err;              /* the first */
    fk_bytes error_reply; /* the first */
};

/* Starts at `node`, or at the slot's master if that is NULL. May call `done` before it returns. */
void slot_request_start(struct slot_request *request, struct node *node);

/* Ends a request that is waiting to retry. Closing the slot map ends the others. */
void slot_request_cancel(struct slot_request *request);

#endif
