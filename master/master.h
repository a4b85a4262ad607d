/* The master's life, from the first child to the last. */
#ifndef MASTER_MASTER_H
#define MASTER_MASTER_H

#include <fyke/server.h>

/* Keeps the master's signals pending until it runs. */
void fk__master_hold_signals(void);

/* Ignores those that would end the process and ask for no stop, unless the program handles them. */
void fk__master_ignore_signals(void);

/* Serves on the bound endpoints until every child is gone. Returns an exit status. */
int fk__master_run(fk_master *master);

#endif
