/* The pid file. Its lock shows whether a server runs, so a stale file does not block a start. */
#ifndef MASTER_PROCESS_PID_FILE_H
#define MASTER_PROCESS_PID_FILE_H

#include "master/process/reload_state.h"

/*
 * Claims the pid file in the reload state, or locks and writes a new one. Returns 0, or logs and
 * returns -errno.
 */
int fk__pid_file_claim(fk__reload_state *reload_state, const char *path);

/*
 * Checks that the pid file could be written, without touching it. Returns 0, or -errno having
 * logged why.
 */
int fk__pid_file_check(const char *path);

/* Unlinks the unclaimed pid files, or all. Releasing their records then drops the locks. */
void fk__pid_file_remove(const fk__reload_state *reload_state, bool all);

#endif
