/* The limits on the number of workers, and steps within them. */
#include "master/scale.h"

#include "master/state.h"

#include <fyke/log.h>

#include <unistd.h>

/* Of the master's: its loop, its estate, a worker being started, and a batch of connections. */
enum { DESCRIPTORS_PER_WORKER = 4, OTHER_DESCRIPTORS = 18 + FK__HANDOFF_BATCH };

bool fk__scale_fits_descriptors(const fk_master *master, int workers)
{
    size_t needed = master->blueprint.inherited.count + master->endpoints.count +
                    OTHER_DESCRIPTORS + DESCRIPTORS_PER_WORKER * (size_t)workers;
    if (needed <= (size_t)getdtablesize())
        return true;
    fk_log(FK_LOG_ERROR, "%d workers need %zu descriptors: raise `ulimit -n` or lower --workers",
           workers, needed);
    return false;
}

static bool may_have(const fk_master *master, int workers)
{
    if (workers < 1 || workers > FK__MAX_WORKERS)
        fk_log(FK_LOG_WARN, "not scaling: there must be from 1 to %d workers", FK__MAX_WORKERS);
    else if (!fk__settings_afford(&master->settings, workers))
        fk_log(FK_LOG_WARN, "not scaling: %d workers need --memory %zuM", workers,
               (size_t)workers * (FK__MIN_BUDGET >> 20));
    else
        return fk__scale_fits_descriptors(master, workers);
    return false;
}

void fk__scale(fk_master *master)
{
    fk__ledger *ledger = &master->ledger;
    int step = ledger->workers_to_add < 0 ? -1 : 1;
    while (ledger->workers_to_add != 0 && may_have(master, ledger->workers + step)) {
        ledger->workers_to_add -= step;
        ledger->workers += step;
    }
    ledger->workers_to_add = 0;
    if (ledger->workers == master->settings.workers)
        return;

    fk_log(FK_LOG_INFO, "scaling from %d to %d workers", master->settings.workers, ledger->workers);
    master->settings.workers = ledger->workers;
    fk__crew_resize(&master->crew);
}
