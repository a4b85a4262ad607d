/* The addresses that the master listens on. Each is a channel whose last handler is the acceptor.
 */
#ifndef MASTER_ENDPOINTS_H
#define MASTER_ENDPOINTS_H

#include "master/dispatch.h"

#include <fyke/server.h>

typedef struct {
    fk_listener listener;
    uint32_t listener_index; /* as in fk__handoff */
    fk_address address;
    int fd; /* -1 until it is bound, and the channel's once there is one */
    fk_ref acceptor;
    fk__dispatcher *dispatcher;
} fk__endpoint;

typedef struct {
    fk__endpoint *items;
    size_t count;
} fk__endpoints;

/* The steps, in order, from a zeroed struct. Each returns 0, or logs why not and returns -errno. */
int fk__endpoints_resolve(fk__endpoints *endpoints, const fk_listener *listeners, size_t count,
                          fk_option_list main_addresses);
int fk__endpoints_bind(fk__endpoints *endpoints);
int fk__endpoints_open(fk__endpoints *endpoints, fk_loop *loop, fk__dispatcher *dispatcher);

/* While they are paused, new connections wait in the backlogs. */
void fk__endpoints_pause(const fk__endpoints *endpoints, bool paused);

/* Closes those whose backlog is empty, or all. Returns whether every one is closed. */
bool fk__endpoints_close(const fk__endpoints *endpoints, bool at_once);

/* After the loop is freed. */
void fk__endpoints_free(fk__endpoints *endpoints);

#endif
