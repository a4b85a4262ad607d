/* Numbering the workers, and telling them of each other's arenas. See lib/ipc/roster.h. */
#ifndef MASTER_WORKERS_ROSTER_H
#define MASTER_WORKERS_ROSTER_H

#include "lib/ipc/roster.h"
#include "master/workers/member.h"

/* Starts zeroed but for `members`, and opens its descriptors for the first worker. */
typedef struct {
    const fk__members *members;
    bool open;
    int master_end, workers_end, bell;
    fk__roster_notice notice;
    bool stale; /* the posted notice lists a worker that is gone */
} fk__roster;

void fk__roster_close(fk__roster *roster);

/* Across an exec. Saving returns 0 or -ENOMEM. */
int fk__roster_save(const fk__roster *roster, fk__estate *estate);
void fk__roster_restore(fk__roster *roster, const fk__estate *estate);

/* Lists a newcomer beside the members. It may be forked once this has returned 0, not -errno. */
int fk__roster_admit(fk__roster *roster, const fk__member *newcomer);

/* Notes that a worker is reaped, or was never forked. Call it before fk__member_bury(). */
void fk__roster_strike(fk__roster *roster, const fk__member *member);

/* Tells the workers of those that were struck. After a failure, the next call tries again. */
void fk__roster_update(fk__roster *roster);

#endif
