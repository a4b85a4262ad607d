/* The live view. */
#ifndef MASTER_CONTROL_TOP_H
#define MASTER_CONTROL_TOP_H

#include "master/control/control_client.h"

/*
 * Runs until the user quits or the server goes; without a terminal, prints one interval's view.
 * `timeout` is for answers that it cannot do without. Returns 0, or as fk__control_client_request()
 * does.
 */
int fk__top(const fk__control_client *client, const char *program, fk_time interval,
            fk_time timeout);

#endif
