/* The master's side of the census. See shm/census.h. */
#ifndef MASTER_WORKERS_CENSUS_H
#define MASTER_WORKERS_CENSUS_H

#include "master/estate/estate.h"

#include <stdint.h>
#include <sys/types.h>

/*
 * Maps the estate's census, making it if need be, and places the program's metrics in it. Returns
 * its descriptor, which the estate keeps, or -errno: -ECANCELED if the log already says why.
 */
int fk__census_open(fk__estate *estate, const char *name, const char *version);

/* fork(), with a sheet for the child to count on. Returns as that does, but -errno for -1. */
pid_t fk__census_fork(int census_fd, int seat, uint32_t generation);

#endif
