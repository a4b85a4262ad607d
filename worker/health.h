/*
 * Publishes a worker's state, health and load in the metrics segment. A process has one of these.
 */
#ifndef WORKER_HEALTH_H
#define WORKER_HEALTH_H

#include <fyke/loop.h>

/* Marks the worker as serving, and reports four times a second. `check_health` is fk_server's. */
void fk__worker_health_start(fk_loop *loop, const char *(*check_health)(void *arg), void *arg);

/* Reports now. */
void fk__worker_health_refresh(void);

void fk__worker_health_set_draining(void);
void fk__worker_health_stop(void);

#endif
