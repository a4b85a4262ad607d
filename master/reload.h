/* Reloading: a trial, an exec in place, new workers one by one, and the way back. */
#ifndef MASTER_RELOAD_H
#define MASTER_RELOAD_H

#include <fyke/server.h>

/* Before the settings are read: takes up the ledger. Returns any copies of files to revert to. */
fk_bytes fk__reload_open_ledger(fk_master *master);

/*
 * After they are read: fits them to the running server, if any, and records what it takes to come
 * back to them. Returns 0, or -errno having logged why.
 */
int fk__reload_enter_generation(fk_master *master);

/* Takes over what the master before it was running, once there is a loop. Returns 0 or -errno. */
int fk__reload_take_over(fk_master *master);

/* Takes the next step, if one is due. Returns when to call again, or FK_NEVER. It may not return.
 */
fk_time fk__reload_advance(fk_master *master, fk_time now);

/* For an heir that could not take over: goes back to the program before it. Returns if it cannot.
 */
void fk__reload_give_up(fk_master *master);

#endif
