/* The admin listener: /, /status, /metrics and /healthz, all read-only. */
#ifndef WORKER_ADMIN_ADMIN_H
#define WORKER_ADMIN_ADMIN_H

#include <fyke/listener.h>

/*
 * Returns a copy of the `further` listeners, which may be NULL, followed by the admin listener if
 * it has an address. Free it. Returns NULL without memory.
 */
fk_listener *fk__admin_append_listener(const fk_listener *further, const char *address);

/* Call it before the workers start. On loopback, Host must be localhost or an IP address. */
void fk__admin_set_address(const fk_address *address);

#endif
