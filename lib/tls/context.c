/* The settings that servers and clients share. */
#include "lib/tls/context.h"

#include "lib/tls/wire.h"

#include <fyke/log.h>

#include <errno.h>
#include <stdlib.h>

#define DEFAULT_HANDSHAKE_TIMEOUT FK_SECONDS(10)

/* Forward secrecy and authenticated encryption only, the cheapest first. */
#define CIPHERS_1_2 "ECDHE+AES128+AESGCM:ECDHE+AES256+AESGCM:ECDHE+CHACHA20"
#define CIPHERS_1_3 "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

enum { DEFAULT_MAX_QUEUED = 64 << 20, SECURITY_OF_112_BITS = 2 };

static int give_up(int err, const char *cause)
{
    fk_log(FK_LOG_ERROR, "cannot set TLS up: %s", cause);
    return err;
}

static bool start_openssl(fk_tls *tls)
{
    SSL_CTX *openssl = tls->openssl = SSL_CTX_new(TLS_method());
    tls->wire = fk__wire_method_new();
    if (!openssl || !tls->wire)
        return false;

    if (SSL_CTX_get_security_level(openssl) < SECURITY_OF_112_BITS)
        SSL_CTX_set_security_level(openssl, SECURITY_OF_112_BITS);
    SSL_CTX_set_options(openssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_mode(openssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(openssl, SSL_SESS_CACHE_OFF);
    return SSL_CTX_set_app_data(openssl, tls) &&
           SSL_CTX_set_min_proto_version(openssl, TLS1_2_VERSION) &&
           SSL_CTX_set_cipher_list(openssl, CIPHERS_1_2) &&
           SSL_CTX_set_ciphersuites(openssl, CIPHERS_1_3);
}

static int list_protocols(fk_tls *tls, const char *const *names)
{
    for (; names && *names; names++) {
        size_t len = strlen(*names);
        if (len == 0 || len > UINT8_MAX || len >= sizeof tls->protocols - tls->protocols_len)
            return give_up(-EINVAL, "a protocol's name has 1 to 255 bytes, and all fit in 512");
        tls->protocols[tls->protocols_len] = (unsigned char)len;
        memcpy(tls->protocols + tls->protocols_len + 1, *names, len);
        tls->protocols_len += (unsigned)len + 1;
    }
    return 0;
}

/* Whatever the file holds is an anchor, be it a root or not. */
static bool trust(const fk_tls *tls, const fk__certificates *trusted)
{
    X509_STORE *store = SSL_CTX_get_cert_store(tls->openssl);
    bool done = X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);

    for (int i = 0; done && i < sk_X509_num(trusted); i++)
        done = X509_STORE_add_cert(store, sk_X509_value(trusted, i));
    return done;
}

static int set_up(fk_tls *tls, const fk_tls_options *options, fk__tls_specialize *specialize)
{
    if (!start_openssl(tls))
        return give_up(-ENOMEM, fk__openssl_reason());

    fk__certificates *trusted = NULL;
    int err = list_protocols(tls, options->protocols);
    for (size_t i = 0; !err && i < tls->identity_count; i++)
        err = fk__identity_read(&tls->identities[i], &options->identities[i], tls->openssl);
    if (!err && options->ca_file)
        err = fk__certificates_read(&trusted, "CA file", options->ca_file);
    if (!err && !((!trusted || trust(tls, trusted)) && specialize(tls, options, trusted)))
        err = give_up(-ENOMEM, fk__openssl_reason());
    fk__certificates_free(trusted);
    return err;
}

static void destroy(fk_tls *tls)
{
    for (size_t i = 0; i < tls->identity_count; i++)
        fk__identity_free(&tls->identities[i]);
    SSL_CTX_free(tls->openssl);
    BIO_meth_free(tls->wire);
    explicit_bzero(&tls->private_keyring, sizeof tls->private_keyring);
    free(tls);
}

int fk__tls_new(fk_tls **out, const fk_tls_options *options, fk__tls_specialize *specialize)
{
    fk_tls *tls = calloc(1, sizeof *tls + options->identity_count * sizeof(fk__identity));
    if (!tls)
        return give_up(-ENOMEM, strerror(ENOMEM));

    tls->holders = 1;
    tls->identity_count = options->identity_count;
    tls->max_queued = options->max_queued ? options->max_queued : DEFAULT_MAX_QUEUED;
    tls->handshake_timeout =
        options->handshake_timeout ? options->handshake_timeout : DEFAULT_HANDSHAKE_TIMEOUT;
    int err = set_up(tls, options, specialize);
    if (err)
        destroy(tls);
    else
        *out = tls;
    return err;
}

fk_tls *fk__tls_hold(const fk_tls *tls)
{
    fk_tls *held = (fk_tls *)tls;

    held->holders++;
    return held;
}

void fk_tls_free(fk_tls *tls)
{
    if (tls && --tls->holders == 0)
        destroy(tls);
}
