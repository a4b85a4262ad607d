/*
 * The two protocols of systemd and compatible service managers: readiness notification as in
 * sd_notify(3), and socket activation as in sd_listen_fds(3).
 */
#ifndef MASTER_PROCESS_SYSTEMD_H
#define MASTER_PROCESS_SYSTEMD_H

/* Each does nothing without NOTIFY_SOCKET. A failed reload also reports the server as ready. */
void fk__notify_ready(void);
void fk__notify_reloading(void);
void fk__notify_reload_failed(const char *reason);
void fk__notify_stopping(void);

/* Unsets NOTIFY_SOCKET in a child, which must not report in the master's name. */
void fk__notify_unset(void);

#include "master/process/reload_state.h"

#include <fyke/address.h>

/*
 * At a fresh start: adds a record for each passed socket, named for its address, which lasts across
 * reloads. Returns 0, or -errno having logged why.
 */
int fk__activation_record(fk__reload_state *reload_state);

/* Hands over the socket that was passed for this address, or returns -1. */
int fk__activation_take(fk__reload_state *reload_state, const fk_address *address);

#endif
