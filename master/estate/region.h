/* Named memory that all workers share, and that outlives them. */
#ifndef MASTER_ESTATE_REGION_H
#define MASTER_ESTATE_REGION_H

#include "master/estate/estate.h"

/* Maps the estate's region of that name and size, making it if need be. Returns 0 or -errno. */
int fk__region_map(fk__estate *estate, const char *name, size_t size, void **out);

#endif
