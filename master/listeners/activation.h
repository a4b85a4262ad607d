/* Socket activation: listening sockets that a service manager passes, as sd_listen_fds(3) tells. */
#ifndef MASTER_LISTENERS_ACTIVATION_H
#define MASTER_LISTENERS_ACTIVATION_H

#include "master/estate/estate.h"
#include "master/settings/settings.h"

/* At a fresh start, records those passed to this process. Returns 0, or -errno having said why. */
int fk__activation_record(fk__estate *estate);

/*
 * Adds the recorded addresses that no listener names to those of --listen, in the place of its
 * default. Returns 0 or -ENOMEM. Free `out->items`.
 */
int fk__activation_main_addresses(fk__estate *estate, const fk__settings *settings,
                                  const fk_server *server, fk_option_list *out);

/* Hands over the socket that was passed for this address, or returns -1. */
int fk__activation_take(fk__estate *estate, const fk_address *address);

#endif
