/* Putting all that a master runs into its estate, and taking it out again after the exec. */
#ifndef MASTER_BEQUEST_H
#define MASTER_BEQUEST_H

#include <fyke/server.h>

/* Adds the transient records, and changes nothing else. Returns 0 or -ENOMEM. */
int fk__bequest_make(fk_master *master);

/* Takes them up and removes them. Returns 0, or -errno with the estate fit for another heir. */
int fk__bequest_accept(fk_master *master);

#endif
