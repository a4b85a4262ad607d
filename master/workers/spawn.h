/* Forking a worker. */
#ifndef MASTER_WORKERS_SPAWN_H
#define MASTER_WORKERS_SPAWN_H

#include "master/process/descriptors.h"
#include "master/settings/settings.h"
#include "master/workers/peer_table.h"
#include "worker/worker.h"

/* What every worker is made from. */
typedef struct {
    const char *name;
    const fk__settings *settings;
    uint32_t generation;
    int metrics_segment_fd;
    fk__worker_config worker;
    fk__fd_set inherited; /* the application's descriptors; all others are the master's */
} fk__blueprint;

/*
 * Starts a worker for a seat, or logs why not and returns NULL. Call it between turns: during one,
 * the child would take buffers from the master's pool, which a fork does not map.
 */
fk__member *fk__spawn(fk__blueprint *blueprint, fk_loop *loop, fk__peer_table *peer_table,
                      int slot);

/* Words for why an arena, or what else a process needs, could not be made. */
const char *fk__spawn_failure(int err);

#endif
