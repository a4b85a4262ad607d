/* What a worker writes about itself in the census. A process has one set of vitals. */
#ifndef WORKER_VITALS_H
#define WORKER_VITALS_H

#include <fyke/loop.h>

/* It serves, and reports four times a second. `check_health` is as in fk_server. */
void fk__vitals_start(fk_loop *loop, const char *(*check_health)(void *arg), void *arg);

/* Reports now. */
void fk__vitals_refresh(void);

void fk__vitals_note_drain(void);
void fk__vitals_stop(void);

#endif
