/* The addresses that the master listens on. Each is a channel that ends in the acceptor. */
#ifndef MASTER_LISTENERS_ENDPOINTS_H
#define MASTER_LISTENERS_ENDPOINTS_H

#include "master/listeners/binding.h"
#include "master/workers/dispatch.h"

#include <fyke/application.h>

typedef struct {
    fk_listener listener;
    fk__binding binding;
    fk__binding former; /* as the workers before a reload know it, if it is inherited */
    bool inherited;
    bool never_pauses;
    int fd; /* -1 unless it is bound, and the channel's once there is one */
    fk_ref acceptor;
    fk__dispatcher *dispatcher; /* set once it is opened */
} fk__endpoint;

typedef struct {
    fk__endpoint *items; /* those that are wanted, then those that a reload removes */
    size_t wanted, count;
    bool settled;
} fk__endpoints;

/* The steps, in order, from a zeroed struct. Each returns 0, or logs why not and returns -errno. */
int fk__endpoints_resolve(fk__endpoints *endpoints, const fk_server *server,
                          fk_option_list main_addresses);

/* Gives each its id, and the estate's socket for its address if there is one. */
void fk__endpoints_match(fk__endpoints *endpoints, fk__estate *estate, uint32_t *last_id);
int fk__endpoints_bind(fk__endpoints *endpoints, fk__estate *estate);

/* In an heir: accepts on those that the old workers know, even if they are no longer wanted. */
int fk__endpoints_restore(fk__endpoints *endpoints, const fk__estate *estate, fk_loop *loop,
                          fk__dispatcher *dispatcher);

/* Accepts on all that are wanted, and lets the others go. */
int fk__endpoints_settle(fk__endpoints *endpoints, fk_loop *loop, fk__dispatcher *dispatcher);

/* The listeners by id, for the workers; free it. Returns NULL without memory. */
fk_listener *fk__endpoints_table(const fk__endpoints *endpoints, uint32_t last_id);

/* Logs those that were not listened on before. */
void fk__endpoints_announce(const fk__endpoints *endpoints);

/* While they are paused, new connections wait in the backlogs. */
void fk__endpoints_pause(const fk__endpoints *endpoints, bool paused);

/* Closes those that a reload has removed, once their backlogs are empty. */
void fk__endpoints_close_removed(fk__endpoints *endpoints);

/* Closes those whose backlog is empty, or all. Returns whether every one is closed. */
bool fk__endpoints_close(fk__endpoints *endpoints, bool at_once);

/* Returns 0 or -ENOMEM. */
int fk__endpoints_save(const fk__endpoints *endpoints, fk__estate *estate);

/* After the loop is freed. */
void fk__endpoints_free(fk__endpoints *endpoints);

#endif
