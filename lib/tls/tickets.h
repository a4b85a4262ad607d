/* Session tickets, encrypted with keys that rotate. */
#ifndef LIB_TLS_TICKETS_H
#define LIB_TLS_TICKETS_H

#include "lib/tls/context.h"

/* Makes a server issue and accept tickets, under its `keyring`. False if OpenSSL fails. */
bool fk__tls_enable_tickets(SSL_CTX *ssl_ctx);

#endif
