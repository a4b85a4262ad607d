/* What a user sees when the server is up. */
#ifndef MASTER_CLI_BANNER_H
#define MASTER_CLI_BANNER_H

#include <fyke/address.h>

#include <stdbool.h>

/* `token` is NULL if the user gave it, and `data` if the user has a Redis. */
void banner_print(const fk_address *address, bool tls, const char *token, const char *data,
                  const fk_address *admin);

#endif
