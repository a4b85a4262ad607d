/* The limits on the number of workers, and steps within them. */
#include "master/scale.h"

#include "master/state.h"

#include <fyke/log.h>

#include <stdio.h>
#include <unistd.h>

/* Of the master's: its loop, its estate, its control socket, a worker being started, and a batch of
 * connections. */
enum { DESCRIPTORS_PER_WORKER = 4, OTHER_DESCRIPTORS = 20 + FK__HANDOFF_BATCH };

bool fk__scale_may_have(const fk_master *master, int workers, char objection[FK__OBJECTION_SIZE])
{
    size_t needed = master->blueprint.inherited.count + master->endpoints.count +
                    OTHER_DESCRIPTORS + DESCRIPTORS_PER_WORKER * (size_t)workers;
    if (workers < 1 || workers > FK__MAX_WORKERS)
        snprintf(objection, FK__OBJECTION_SIZE, "there must be from 1 to %d workers",
                 FK__MAX_WORKERS);
    else if (!fk__settings_afford(&master->settings, workers))
        snprintf(objection, FK__OBJECTION_SIZE, "%d workers need --memory %zuM", workers,
                 (size_t)workers * (FK__MIN_BUDGET >> 20));
    else if (needed > (size_t)getdtablesize())
        snprintf(objection, FK__OBJECTION_SIZE,
                 "%d workers need %zu descriptors: raise `ulimit -n` or lower --workers", workers,
                 needed);
    else
        return true;
    return false;
}

void fk__scale_to(fk_master *master, int workers)
{
    if (workers == master->settings.workers)
        return;
    fk_log(FK_LOG_INFO, "scaling from %d to %d workers", master->settings.workers, workers);
    master->ledger.workers = master->settings.workers = workers;
    fk__crew_resize(&master->crew);
}

void fk__scale(fk_master *master)
{
    fk__ledger *ledger = &master->ledger;
    char objection[FK__OBJECTION_SIZE];
    int step = ledger->workers_to_add < 0 ? -1 : 1;
    while (ledger->workers_to_add != 0 &&
           fk__scale_may_have(master, ledger->workers + step, objection)) {
        ledger->workers_to_add -= step;
        ledger->workers += step;
    }
    if (ledger->workers_to_add != 0)
        fk_log(FK_LOG_WARN, "not scaling: %s", objection);
    ledger->workers_to_add = 0;
    fk__scale_to(master, ledger->workers);
}
