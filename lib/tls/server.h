/* A server's check of a client that has come from another worker. */
#ifndef LIB_TLS_SERVER_H
#define LIB_TLS_SERVER_H

#include "lib/tls/context.h"

/* The DER of the certificates between the client's and its root, also if the session resumed. */
fk_bytes fk__tls_client_intermediates(const SSL *ssl);

/*
 * Whether `tls` admits a client with this certificate, which may be NULL. `trust_digest` is that of
 * the settings that last admitted it.
 */
bool fk__tls_admits(const fk_tls *tls, X509 *certificate, fk_bytes intermediates,
                    fk_bytes trust_digest);

#endif
