/* The master's state. */
#ifndef MASTER_STATE_H
#define MASTER_STATE_H

#include "master/companion.h"
#include "master/control/switchboard.h"
#include "master/estate/origin.h"
#include "master/estate/trial.h"
#include "master/health.h"
#include "master/listeners/endpoints.h"
#include "master/workers/crew.h"

#include <fyke/log.h>

typedef enum {
    FK__AWAITING_COMPANION,
    FK__AWAITING_WORKERS,
    FK__RUNNING,
    FK__CLEARING_BACKLOG, /* the workers drain, and still get what had already connected */
    FK__STOPPING_WORKERS,
    FK__STOPPING_COMPANION,
    FK__FINISHED,
} fk__phase;

/* The steps of a reload, all within FK__RUNNING. The exec comes after the trial. */
typedef enum {
    FK__SETTLED,
    FK__ON_TRIAL,
    FK__CHANGING_COMPANION,
    FK__CHANGING_WORKERS,
} fk__reload_step;

/* The numbers that outlast an exec. Each configuration that gets that far is a new generation. */
typedef struct {
    uint32_t in_force, latest; /* generations */
    uint32_t last_listener_id;
    int workers_configured, workers; /* in force: what the settings say, and what scaling made */
    uid_t user;
    fk_log_format log_format; /* for what an heir logs before it has its settings */

    /* Signals that have yet to be acted on. */
    int workers_to_add;
    bool reload_wanted;
} fk__ledger;

struct fk_master {
    const fk_server *server;
    fk__start start;
    fk__settings settings;
    fk__blueprint blueprint;
    fk__estate estate;
    fk__ledger ledger;

    fk_loop *loop;
    fk__endpoints endpoints;
    fk__dispatcher dispatcher;
    fk__crew crew;
    fk__health health;
    fk__companion companion;
    fk__companion former_companion; /* stopped once the workers that use it are gone */

    fk__switchboard switchboard;
    fk_option_list notes; /* for the card: a label, its text, and so on */
    bool card_is_due;

    fk__phase phase;
    fk__reload_step reload;
    fk__trial trial;
    unsigned stop_requests;
    fk_time drain_deadline;
    fk_time wake_at; /* when the phase has something to do, if no event comes first */
    bool failed;
};

/* Whether this process only tries the settings, for --check or for a master that will reload. */
static inline bool fk__is_trial(const fk_master *master)
{
    return master->settings.check || master->start == FK__TRIAL;
}

/* Whether this process has taken the place of a running master. */
static inline bool fk__is_heir(const fk_master *master)
{
    return master->start == FK__RELOAD || master->start == FK__REVERT;
}

#endif
