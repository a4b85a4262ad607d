/* The memory that the gateway's workers share. */
#ifndef MASTER_CLI_REGIONS_H
#define MASTER_CLI_REGIONS_H

#include "worker/gateway/core/gateway.h"

#include <fyke/server.h>

/* Returns 0, or -errno having logged why. */
int regions_share(fk_master *master, struct gateway *gateway);

#endif
