/*
 * A web page can point its own name at 127.0.0.1, and then read what listens there (DNS rebinding).
 * Its requests still have that name in their Host field.
 */
#ifndef WORKER_ADMIN_HOST_H
#define WORKER_ADMIN_HOST_H

#include <fyke/address.h>
#include <fyke/bytes.h>

bool fk__is_loopback(const fk_address *address);

/* Whether no name server has a say in a Host field: it has an IP address, or "localhost". */
bool fk__host_is_fixed(fk_bytes field);

#endif
