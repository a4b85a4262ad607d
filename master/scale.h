/* Changing the number of workers. */
#ifndef MASTER_SCALE_H
#define MASTER_SCALE_H

#include <fyke/server.h>

/* Whether the master has descriptors for that many workers. Logs why not. */
bool fk__scale_fits_descriptors(const fk_master *master, int workers);

/* Acts on the TTINs and TTOUs that have come, between turns. */
void fk__scale(fk_master *master);

#endif
