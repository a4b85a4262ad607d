/* The admin listener: /, /status, /metrics and /healthz, all read-only. */
#ifndef WORKER_ADMIN_ADMIN_H
#define WORKER_ADMIN_ADMIN_H

#include <fyke/listener.h>

/*
 * A copy of the `further` listeners, which may be NULL, and then this one if it has an address.
 * Returns NULL without memory. Free it.
 */
fk_listener *fk__admin_join(const fk_listener *further, const char *address);

/* Call it before the workers start. On loopback, it will answer only to local names. */
void fk__admin_note_address(const fk_address *address);

#endif
