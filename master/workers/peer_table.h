/* Numbering the workers, and telling them of each other's arenas. See lib/ipc/peer_table.h. */
#ifndef MASTER_WORKERS_PEER_TABLE_H
#define MASTER_WORKERS_PEER_TABLE_H

#include "lib/ipc/peer_table.h"
#include "master/workers/member.h"

/* Starts zeroed but for `members`, and opens its descriptors for the first worker. */
typedef struct {
    const fk__members *members;
    bool open;
    int master_end, workers_end, wakeup;
    fk__peer_table_header notice;
    bool stale; /* the posted notice lists a worker that is gone */
} fk__peer_table;

void fk__peer_table_close(fk__peer_table *peer_table);

/* Across an exec. Saving returns 0 or -ENOMEM. */
int fk__peer_table_save(const fk__peer_table *peer_table, fk__estate *estate);
void fk__peer_table_restore(fk__peer_table *peer_table, const fk__estate *estate);

/* Lists a newcomer beside the members. It may be forked once this has returned 0, not -errno. */
int fk__peer_table_admit(fk__peer_table *peer_table, const fk__member *newcomer);

/* Notes that a worker is reaped, or was never forked. Call it before fk__member_bury(). */
void fk__peer_table_strike(fk__peer_table *peer_table, const fk__member *member);

/* Tells the workers of those that were struck. After a failure, the next call tries again. */
void fk__peer_table_update(fk__peer_table *peer_table);

#endif
