/* The redis-server that fyke runs for a user who names none. */
#ifndef MASTER_CLI_PRIVATE_REDIS_H
#define MASTER_CLI_PRIVATE_REDIS_H

#include "master/cli/folder.h"

#include <fyke/server.h>

struct private_redis {
    char url[FK_ADDRESS_TEXT_SIZE];
    int probe; /* a connection that awaits its PONG, or -1 */
};

/*
 * Claims the folder and has the master run Redis in it. Both structs must outlive the server. A
 * trial only gets the URL. Returns 0, or -errno having logged why.
 */
int private_redis_add(struct private_redis *redis, fk_master *master, const struct folder *folder);

#endif
