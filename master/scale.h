/* Changing the number of workers. */
#ifndef MASTER_SCALE_H
#define MASTER_SCALE_H

#include <fyke/server.h>

enum { FK__OBJECTION_SIZE = 128 };

/* Whether the master has memory and descriptors for that many workers. Otherwise writes why not. */
bool fk__scale_may_have(const fk_master *master, int workers, char objection[FK__OBJECTION_SIZE]);

/* Goes to a number that it may have, between turns. */
void fk__scale_to(fk_master *master, int workers);

/* Acts on the TTINs and TTOUs that have come, between turns. */
void fk__scale(fk_master *master);

#endif
