/* The master's side of the census. See shm/metrics_segment.h. */
#ifndef MASTER_WORKERS_METRICS_SEGMENT_H
#define MASTER_WORKERS_METRICS_SEGMENT_H

#include "master/estate/estate.h"

#include <stdint.h>
#include <sys/types.h>

/*
 * Maps the estate's census, making it if need be, and places the program's metrics in it. Returns
 * its descriptor, which the estate keeps, or -errno: -ECANCELED if the log already says why.
 */
int fk__metrics_segment_open(fk__estate *estate, const char *name, const char *version);

/* fork(), with a sheet for the child to count on. Returns as that does, but -errno for -1. */
pid_t fk__metrics_segment_fork(int metrics_segment_fd, int slot, uint32_t generation);

#endif
