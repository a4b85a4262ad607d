/* Pins as counted bytes. */
#ifndef LIB_SHARE_PIN_H
#define LIB_SHARE_PIN_H

#include "lib/share/sharing.h"

/* Like fk_pin(), from a listed peer, which may be dead or this worker itself. */
int fk__pin_bytes(fk__sharing *sharing, fk__peer *owner, uint64_t id, fk_bytes *out);

#endif
