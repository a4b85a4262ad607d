/* What a loop knows of its peers, and what it exports and pins. */
#ifndef LIB_SHARE_SHARING_H
#define LIB_SHARE_SHARING_H

#include "lib/ipc/peer_table.h"
#include "lib/loop/internal.h"
#include "shm/export.h"

#include <fyke/bytes.h>

/* How soon to look again at what only a peer, or the end of a shortage, can change. */
#define FK__SHARING_RETRY FK_MS(10)

enum { FK__RECENT_PINS = 256 };

typedef struct {
    fk__loop_extension guest;
    fk_loop *loop;

    /* Both are -1 outside a worker. Any process rings the bell, an eventfd, and none reads it. */
    int peer_table;
    fk_watch wakeup;
    fk__peer_table_header notice; /* the one that `peers` has applied */
    bool failing;                 /* to apply the next, which has been logged */

    fk_task reclaim;
    fk_timer reclaim_again;
    bool is_requesting; /* withdrawals from other workers, which holds the loop */

    fk__loop_extension *topics;
    fk_timer *reader; /* of the rings, if any. It forgets the dead, once it has read theirs. */

    fk_block *recent[FK__RECENT_PINS]; /* by slot, so that one pin serves many callers */
    fk__peers peers;
    fk__exports exports;
} fk__sharing;

/* Made on first use. NULL without memory. */
fk__sharing *fk__sharing_of(fk_loop *loop);

/* Makes a new loop a worker's. The descriptors stay the caller's. Returns 0 or -ENOMEM. */
int fk__sharing_attach(fk_loop *loop, int peer_table, int wakeup);

/* Applies the master's latest roster, if that is new. Returns 0 or -errno. */
int fk__sharing_refresh(fk__sharing *sharing);

/* Has the readers of this loop and of its peers look at the rings. */
void fk__sharing_ring_wakeup(fk__sharing *sharing);

#endif
