/* What the channels of one server or client have in common. */
#ifndef LIB_TLS_CONTEXT_H
#define LIB_TLS_CONTEXT_H

#include "lib/tls/files.h"

#include <stdatomic.h>

enum { FK__PROTOCOLS_SIZE = 512 };

struct fk_tls {
    atomic_size_t holders; /* its maker, and each channel */
    SSL_CTX *openssl;      /* whose application data is this; that of a connection is its fk_loop */
    BIO_METHOD *wire;
    bool is_server;
    fk_time handshake_timeout;
    size_t max_queued;

    unsigned char protocols[FK__PROTOCOLS_SIZE]; /* each after its length, as ALPN sends them */
    unsigned protocols_len;

    fk_tls_keyring *keyring;
    fk_tls_keyring private_keyring;

    size_t identity_count;
    fk__identity identities[];
};

/*
 * Makes one, and has `specialize` finish it for its side. That is given the certificates of
 * ca_file, or NULL, and returns false if OpenSSL fails. Returns as fk_tls_new_server() does.
 */
typedef bool fk__tls_specialize(fk_tls *tls, const fk_tls_options *options,
                                const fk__certificates *trusted);
int fk__tls_new(fk_tls **out, const fk_tls_options *options, fk__tls_specialize *specialize);

/* Pair with fk_tls_free(). */
fk_tls *fk__tls_hold(const fk_tls *tls);

#endif
