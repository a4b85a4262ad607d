/* The master's state, and its life from the first child to the last. */
#ifndef MASTER_MASTER_H
#define MASTER_MASTER_H

#include "master/companion.h"
#include "master/crew.h"
#include "master/endpoints.h"
#include "master/estate.h"

typedef enum {
    FK__AWAITING_COMPANION,
    FK__AWAITING_WORKERS,
    FK__RUNNING,
    FK__CLEARING_BACKLOG, /* the workers drain, and still get what had already connected */
    FK__STOPPING_WORKERS,
    FK__STOPPING_COMPANION,
    FK__FINISHED,
} fk__phase;

struct fk_master {
    const fk_server *server;
    fk__settings settings;
    fk__blueprint blueprint;
    fk__estate estate;
    struct pidfh *pid_file;

    fk_loop *loop;
    fk__endpoints endpoints;
    fk__dispatcher dispatcher;
    fk__crew crew;
    fk__companion companion;

    fk__phase phase;
    unsigned stop_requests;
    fk_time drain_deadline;
    fk_time wake_at; /* when the phase has something to do, if no event comes first */
    bool failed;
};

/* Keeps the master's signals pending until it runs. */
void fk__master_hold_signals(void);

/* Serves on the bound endpoints until every child is gone. Returns an exit status. */
int fk__master_run(fk_master *master);

#endif
