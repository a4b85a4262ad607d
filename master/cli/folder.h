/* The folder in which a server keeps its generated token and its private Redis's data. */
#ifndef MASTER_CLI_FOLDER_H
#define MASTER_CLI_FOLDER_H

#include <fyke/server.h>

#include <limits.h>

struct folder {
    char path[PATH_MAX]; /* absolute */
    int fd;              /* negative in a trial, unless the running server has the folder */
};

/*
 * Opens `given`, or if that is NULL the first address's own folder under the user's state folder.
 * What it has to create is private. A reload keeps the folder unless `given` changes. Returns 0, or
 * -errno having logged why.
 */
int folder_open(struct folder *folder, fk_master *master, const char *given);

#endif
