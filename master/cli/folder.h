/* The folder in which a server keeps its generated token and its private Redis's data. */
#ifndef MASTER_CLI_FOLDER_H
#define MASTER_CLI_FOLDER_H

#include <fyke/address.h>

#include <limits.h>

struct folder {
    char path[PATH_MAX]; /* absolute */
    int fd;
};

/*
 * Opens `given`, or if that is NULL the address's own folder under the user's state folder. What it
 * has to create is private. Returns 0, or -errno having logged why.
 */
int folder_open(struct folder *folder, const char *given, const fk_address *address);

#endif
