/* Making the data folder usable for --user. */
#ifndef MASTER_CLI_OWNERSHIP_H
#define MASTER_CLI_OWNERSHIP_H

#include "master/cli/folder.h"

struct owner {
    uid_t uid;
    gid_t gid;
};

/*
 * Gives the user the folder and Redis's files, unless it is the user's already. A folder that holds
 * anything else is refused. Returns 0, or -errno having logged why.
 */
int ownership_give(const struct folder *folder, struct owner owner);

#endif
