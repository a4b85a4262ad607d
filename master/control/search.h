/* Finding the server that a command is meant for. */
#ifndef MASTER_CONTROL_SEARCH_H
#define MASTER_CONTROL_SEARCH_H

#include "master/control/remote.h"

#include <fyke/option.h>

/* A server has to fit all that is given, and one of the addresses. */
typedef struct {
    fk_option_list listen;
    const char *config;
    int pid;
} fk__wish;

/* Opens the only server of `program` that fits. Otherwise says why not, and returns false. */
bool fk__search(fk__remote *out, const char *program, const fk__wish *wish);

#endif
