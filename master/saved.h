/* Putting all that a master runs into its estate, and taking it out again after the exec. */
#ifndef MASTER_SAVED_H
#define MASTER_SAVED_H

#include <fyke/server.h>

/* Adds the transient records, and changes nothing else. Returns 0 or -ENOMEM. */
int fk__master_save(fk_master *master);

/* Takes them up and removes them. Returns 0, or -errno with the estate fit for another heir. */
int fk__master_restore(fk_master *master);

#endif
