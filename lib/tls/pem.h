/* Reads certificates and keys. Functions that return an int give 0, or -errno having logged why. */
#ifndef LIB_TLS_PEM_H
#define LIB_TLS_PEM_H

#include <fyke/tls.h>

#include <openssl/ssl.h>

typedef STACK_OF(X509) fk__certificates;

typedef struct {
    X509 *leaf;
    fk__certificates *intermediates;
    EVP_PKEY *key;
} fk__identity;

/*
 * Reads all the certificates in a file, which must have one. `role` names the file in errors. Free
 * `*out` even after a failure.
 */
int fk__certificates_read(fk__certificates **out, const char *role, const char *path);
void fk__certificates_free(fk__certificates *certificates);

/* Fills a zeroed identity, and checks that `context` accepts it. Free it even after a failure. */
int fk__identity_read(fk__identity *out, const fk_tls_identity *files, SSL_CTX *context);
void fk__identity_free(fk__identity *identity);

/* Gives the connection this identity, replacing any other with the same type of key. */
static inline bool fk__identity_use(const fk__identity *identity, SSL *ssl)
{
    return SSL_use_cert_and_key(ssl, identity->leaf, identity->key, identity->intermediates, true);
}

/* The reason of the first error in OpenSSL's queue, which is then emptied. */
const char *fk__openssl_reason(void);

#endif
