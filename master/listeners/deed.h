/* What tells a listening socket, and its connections, from others across reloads. */
#ifndef MASTER_LISTENERS_DEED_H
#define MASTER_LISTENERS_DEED_H

#include "master/estate/estate.h"

#include <fyke/listener.h>

typedef struct {
    fk_address asked, address; /* before and after binding */
    uint32_t id;               /* as in fk__handoff: 0 for the main listener, and never reused */
    char role[64];             /* empty for the main listener; else it names the last handler */
} fk__deed;

/* Fills in all but the id, for one of the listener's addresses. */
void fk__deed_draw_up(fk__deed *deed, const fk_listener *listener, const fk_address *address,
                      bool is_main);

/*
 * Gives it its id. If the estate has a socket for the address, takes on its port, and claims and
 * returns its record. The id stays the same as long as the address and the role do.
 */
const fk__record *fk__deed_register(fk__deed *deed, fk__estate *estate, uint32_t *last_id);

#endif
