/* What a connection remembers of its handshake once the SSL is freed. */
#ifndef LIB_TLS_SESSION_H
#define LIB_TLS_SESSION_H

#include "lib/tls/cipher.h"
#include "lib/tls/context.h"

#include <fyke/migration.h>

struct tls_session;

/* Copies it from a finished handshake. Its memory counts against the loop's. NULL without any. */
struct tls_session *fk__tls_session_new(fk_loop *loop, const SSL *ssl);

/* Accepts NULL. */
void fk__tls_session_free(fk_loop *loop, struct tls_session *session);

fk_tls_session fk__tls_session_describe(const struct tls_session *session,
                                        const struct tls_suite *suite);

void fk__tls_session_save(const struct tls_session *session, const fk_tls *tls, fk_buf *state);

/*
 * Returns 0, -EPROTO, -ENOMEM, or -EKEYREJECTED if `tls` is a server that would not admit this
 * client. Free `*out` even after a failure.
 */
int fk__tls_session_restore(struct tls_session **out, fk_loop *loop, const fk_tls *tls,
                            fk_saved *saved);

#endif
