/* The log of a server: the state that its processes share, and reopening its file. */
#ifndef MASTER_PROCESS_LOGGING_H
#define MASTER_PROCESS_LOGGING_H

#include "master/process/reload_state.h"

#include <fyke/log.h>
#include <fyke/loop.h>

/* Applies the options, and maps the shared state, which outlasts reloads. Returns 0 or -errno. */
int fk__logging_start(fk_log_options options, fk__reload_state *reload_state);

/* If the log is a file, opens the path that it had at the start. Returns whether it did. */
bool fk__logging_reopen(const fk__reload_state *reload_state);

/* Reports dropped and suppressed lines every second, even if no other line follows them. */
void fk__logging_start_timer(fk_loop *loop);

/* Reports them at once, before the process exits. */
void fk__logging_finish(void);

#endif
