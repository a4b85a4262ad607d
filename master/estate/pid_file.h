/* The pid file. Its lock says whether a server runs, so one that was left behind is no obstacle. */
#ifndef MASTER_ESTATE_PID_FILE_H
#define MASTER_ESTATE_PID_FILE_H

#include "master/estate/estate.h"

/* Claims the estate's, or locks and writes a new one. Returns 0, or -errno having logged why. */
int fk__pid_file_claim(fk__estate *estate, const char *path);

/* Whether one could be written, without touching it. Returns 0, or -errno having logged why. */
int fk__pid_file_check(const char *path);

/* Unlinks those that nobody has claimed, or all. Their locks go with their records. */
void fk__pid_file_remove(const fk__estate *estate, bool all);

#endif
