/* The private folders in which servers keep their control sockets. */
#ifndef MASTER_CONTROL_FOLDERS_H
#define MASTER_CONTROL_FOLDERS_H

#include <fyke/address.h>

/* Opens the folder for a new server of this user, making it if need be. Returns it or -errno. */
int fk__folder_open_own(void);

/* Calls `visit` once for each folder that may have this user's servers. It is open for the call. */
void fk__folders_visit(void (*visit)(int folder, void *arg), void *arg);

/* The address of a socket in a folder, however long the folder's path is. */
fk_address fk__folder_address(int folder, const char *name);

#endif
