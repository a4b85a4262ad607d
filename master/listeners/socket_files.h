/* The owner and mode of the Unix sockets that the master makes. A service manager's stay as given.
 */
#ifndef MASTER_LISTENERS_SOCKET_FILES_H
#define MASTER_LISTENERS_SOCKET_FILES_H

#include "master/listeners/endpoints.h"
#include "master/settings/settings.h"

/* fk__endpoints_bind(), with the owner and mode that the settings give the new sockets. */
int fk__socket_files_bind(fk__endpoints *endpoints, fk__estate *estate,
                          const fk__settings *settings);

/* Once the settings are in force, applies them to the sockets from before a reload. */
void fk__socket_files_settle(const fk__endpoints *endpoints, fk__estate *estate,
                             const fk__settings *settings);

#endif
