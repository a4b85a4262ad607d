/* Reading certificates and keys. Each function returns 0, or logs why not and returns -errno. */
#ifndef LIB_TLS_FILES_H
#define LIB_TLS_FILES_H

#include <fyke/tls.h>

#include <openssl/ssl.h>

typedef STACK_OF(X509) fk__certificates;

typedef struct {
    X509 *leaf;
    fk__certificates *intermediates;
    EVP_PKEY *key;
} fk__identity;

/* Reads at least one. Free `*out` in any case. */
int fk__certificates_read(fk__certificates **out, const char *role, const char *path);
void fk__certificates_free(fk__certificates *certificates);

/* Fills a zeroed identity that connections made from `context` can use. Free it in any case. */
int fk__identity_read(fk__identity *out, const fk_tls_identity *files, SSL_CTX *context);
void fk__identity_free(fk__identity *identity);

/* Has the connection show it, in the place of any other with that type of key. */
static inline bool fk__identity_use(const fk__identity *identity, SSL *ssl)
{
    return SSL_use_cert_and_key(ssl, identity->leaf, identity->key, identity->intermediates, true);
}

/* The reason of the first error in OpenSSL's queue, which is then emptied. */
const char *fk__openssl_reason(void);

#endif
