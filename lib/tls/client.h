/* A client's side of the handshake. */
#ifndef LIB_TLS_CLIENT_H
#define LIB_TLS_CLIENT_H

#include "lib/tls/context.h"

/* Has a new connection ask for the peer's host, and check it. Returns 0, -EINVAL or -ENOMEM. */
int fk__tls_expect(SSL *ssl, const fk_tls_peer *peer);

#endif
