/* What a user sees when the server is up. */
#ifndef MASTER_CLI_BANNER_H
#define MASTER_CLI_BANNER_H

#include <fyke/address.h>

#include <stdbool.h>

/*
 * `token` is NULL if the user gave it. Only a terminal is shown it; any other output names its file
 * in `folder`, which also holds the data if `has_data`.
 */
void banner_print(const fk_address *address, bool tls, const char *token, const char *folder,
                  bool has_data, const fk_address *admin);

#endif
