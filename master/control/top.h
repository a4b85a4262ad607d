/* The `top` command, a live view of the workers. */
#ifndef MASTER_CONTROL_TOP_H
#define MASTER_CONTROL_TOP_H

#include "master/control/control_client.h"

/*
 * Runs until the user quits or the server stops. Without a terminal, prints one interval's view.
 * `timeout` limits the requests whose failure ends the command. Returns 0, or -errno as
 * fk__control_client_request() does.
 */
int fk__top(const fk__control_client *client, const char *program, fk_time interval,
            fk_time timeout);

#endif
