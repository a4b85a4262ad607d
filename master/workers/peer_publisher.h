/*
 * The master's side of the peer table (lib/ipc/peer_table.h). It gives each worker a number, and
 * publishes the list of living workers' arenas, through which they share data.
 */
#ifndef MASTER_WORKERS_PEER_PUBLISHER_H
#define MASTER_WORKERS_PEER_PUBLISHER_H

#include "lib/ipc/peer_table.h"
#include "master/workers/worker_process.h"

/* It starts zeroed but for `workers`, and opens its descriptors for the first worker. */
typedef struct {
    const fk__worker_list *workers;
    bool open;
    int master_end, shared_end, wakeup;
    fk__peer_table_header header;
    bool stale; /* the published table lists a worker that is gone */
} fk__peer_publisher;

void fk__peer_publisher_close(fk__peer_publisher *publisher);

/* Save and restore across an exec. Saving returns 0 or -ENOMEM. */
int fk__peer_publisher_save(const fk__peer_publisher *publisher, fk__reload_state *reload_state);
void fk__peer_publisher_restore(fk__peer_publisher *publisher,
                                const fk__reload_state *reload_state);

/*
 * Numbers a worker that is not yet in `workers`, and publishes a table that includes it. Call it
 * before the fork. Returns 0 or -errno.
 */
int fk__peer_publisher_add(fk__peer_publisher *publisher, const fk__worker_process *new_worker);

/* Notes that a worker has died, or was never forked. Its arena must still be mapped. */
void fk__peer_publisher_remove(fk__peer_publisher *publisher, const fk__worker_process *worker);

/* Publishes the table if a worker was removed. After a failure, the next call tries again. */
void fk__peer_publisher_update(fk__peer_publisher *publisher);

#endif
