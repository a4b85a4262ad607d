/* A binding tells a listening socket, and its connections, from others across reloads. */
#ifndef MASTER_LISTENERS_BINDING_H
#define MASTER_LISTENERS_BINDING_H

#include "master/estate/estate.h"

#include <fyke/listener.h>

typedef struct {
    fk_address asked, address; /* before and after binding */
    uint32_t id;               /* as in fk__handoff: 0 for the main listener, and never reused */
    char role[64];             /* empty for the main listener; else it names the last handler */
} fk__binding;

/* Fills in all but the id, for one of the listener's addresses. */
void fk__binding_init(fk__binding *binding, const fk_listener *listener, const fk_address *address,
                      bool is_main);

/*
 * Gives it its id. If the estate has a socket for the address, takes on its port, and claims and
 * returns its record. The id stays the same as long as the address and the role do.
 */
const fk__record *fk__binding_register(fk__binding *binding, fk__estate *estate, uint32_t *last_id);

#endif
