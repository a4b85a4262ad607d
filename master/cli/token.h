/* The token of a server that was given none. It is kept, so that clients go on working. */
#ifndef MASTER_CLI_TOKEN_H
#define MASTER_CLI_TOKEN_H

#include "master/cli/folder.h"

#include <stdbool.h>

enum { TOKEN_SIZE = 1024 };

/* An option's check: an HTTP header must be able to carry the token. */
const char *token_check(const char *token);

/*
 * Gives the token that the server has had so far, or else the folder's, which is made if need be. A
 * trial gets a throwaway. Returns 0, or -errno having logged why.
 */
int token_load(char token[TOKEN_SIZE], fk_master *master, const struct folder *folder);

#endif
