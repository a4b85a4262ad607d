/* The token of a server that was given none. It is kept, so that clients go on working. */
#ifndef MASTER_CLI_TOKEN_H
#define MASTER_CLI_TOKEN_H

#include "master/cli/folder.h"

#include <stdbool.h>

enum { TOKEN_SIZE = 1024 };

/* Whether an HTTP header can carry this token. */
bool token_is_usable(const char *token);

/* Reads the folder's token, making it first if need be. Returns 0, or -errno having logged why. */
int token_load(char token[TOKEN_SIZE], const struct folder *folder);

#endif
