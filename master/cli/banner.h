/* What a user sees when the server is up. */
#ifndef MASTER_CLI_BANNER_H
#define MASTER_CLI_BANNER_H

#include <fyke/address.h>

#include <stdbool.h>

/*
 * `token` is NULL if the user gave it. The token is printed only to a terminal; other output gets
 * the path of the token file in `folder`.
 */
void banner_print(const fk_address *address, bool tls, const char *token, const char *folder,
                  bool show_data_dir, const fk_address *admin);

#endif
