/* Which signals each of the server's processes handles, blocks or ignores. */
#ifndef MASTER_PROCESS_SIGNALS_H
#define MASTER_PROCESS_SIGNALS_H

#include <signal.h>

/*
 * Ignores the signals that would end the process without asking for a stop, such as SIGALRM. Those
 * for which the program has a handler are left alone.
 */
void fk__signals_ignore_fatal(void);

/* The signals that the master reads from its loop. */
sigset_t fk__signals_of_master(void);

/* Blocks the master's signals, so that they stay pending until the master's loop runs. */
void fk__signals_block(void);

/* Each is called after fork(), in the child. */
void fk__signals_reset_for_worker(void);
void fk__signals_reset_for_companion(void);

#endif
