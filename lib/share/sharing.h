/* A loop's shared-memory state: its peers, and what it exports and pins. */
#ifndef LIB_SHARE_SHARING_H
#define LIB_SHARE_SHARING_H

#include "lib/ipc/peer_table.h"
#include "lib/loop/internal.h"
#include "shm/export.h"

#include <fyke/bytes.h>

/* How soon to poll for a peer's progress, or for the end of a shortage. */
#define FK__SHARING_RETRY FK_MS(10)

enum { FK__RECENT_PINS = 256 };

typedef struct {
    fk__loop_extension extension;
    fk_loop *loop;

    /*
     * Both are -1 outside a worker. `wakeup` is the server's one eventfd. Nobody reads it, so each
     * write gives every worker an edge.
     */
    int peer_table;
    fk_watch wakeup;
    fk__peer_table_header table_header; /* of the table that `peers` has applied */
    bool failing;                       /* to apply a newer table; logged once */

    fk_task reclaim;
    fk_timer reclaim_again;
    bool is_requesting; /* withdrawals from other workers, which holds the loop */

    fk__loop_extension *topics, *shards;
    fk_timer *read_timer; /* set while the rings are read; the reader then removes dead peers */

    fk_block *recent[FK__RECENT_PINS]; /* by id or place, so that one pin serves many callers */
    fk__peers peers;
    fk__exports exports;
} fk__sharing;

/* Made on first use. NULL without memory. */
fk__sharing *fk__sharing_of(fk_loop *loop);

/* Makes a new loop a worker's. The descriptors stay the caller's. Returns 0 or -ENOMEM. */
int fk__sharing_attach(fk_loop *loop, int peer_table, int wakeup);

/* Applies the master's latest peer table, if that is new. Returns 0 or -errno. */
int fk__sharing_refresh(fk__sharing *sharing);

/* Unmaps the dead peers that nothing reads any more, or has the topics' reader do so. */
void fk__sharing_remove_dead_peers(fk__sharing *sharing);

/* Wakes this loop's reader and all peers, to look at the rings and at requests to withdraw. */
void fk__sharing_wake_all(fk__sharing *sharing);

/*
 * A shard's messages from its next worker must not overtake one that waits for room in this ring.
 * Returns 0, or -EAGAIN while one waits. fk_loop_publish() is then refused until the next try, so
 * that a busy shard cannot put its move off for ever.
 */
int fk__topics_prepare_shard_move(fk__sharing *sharing);

/* Like fk_pin(), from a listed peer, which may be dead or this worker itself. */
int fk__pin_bytes(fk__sharing *sharing, fk__peer *owner, uint64_t id, fk_bytes *out);

/*
 * The same for another worker's export that is known to stay at `place` meanwhile. Bytes that are
 * exported again and again, as a stored value is for each reply, are pinned once.
 */
int fk__pin_located(fk__sharing *sharing, fk__peer *owner, uint64_t id, fk_bytes place,
                    fk_bytes *out);

#endif
