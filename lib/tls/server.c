/*
 * A server's settings, and its choices during a handshake: the certificate (SNI), the protocol
 * (ALPN), and whether to accept the client's certificate.
 */
#include "lib/tls/server.h"

#include "lib/tls/tickets.h"

#include <fyke/buf.h>
#include <fyke/log.h>

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

/* Limits on a client's certificates. */
enum { MAX_CHAIN_SIZE = 32 * 1024, MAX_CHAIN_LENGTH = 10 };

static const fk_tls *tls_of(const SSL *ssl)
{
    return SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
}

/*
 * A connection holds one identity for each type of key, so an RSA and an EC one can both apply. The
 * loop runs backwards, so that the first of each type wins.
 */
static bool use_matching_identities(SSL *ssl, const char *name, unsigned flags)
{
    const fk_tls *tls = tls_of(ssl);
    bool found = false;

    for (size_t i = tls->identity_count; i-- > 0;) {
        const fk__identity *identity = &tls->identities[i];
        if (X509_check_host(identity->leaf, name, 0, flags, NULL) == 1)
            found |= fk__identity_use(identity, ssl);
    }
    return found;
}

static int choose_certificate(SSL *ssl, int *alert, void *arg)
{
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);

    (void)arg;
    if (tls_of(ssl)->identity_count == 1)
        return SSL_TLSEXT_ERR_OK; /* the SSL_CTX has it */
    if (name && (use_matching_identities(ssl, name, X509_CHECK_FLAG_NO_WILDCARDS) ||
                 use_matching_identities(ssl, name, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS)))
        return SSL_TLSEXT_ERR_OK;
    if (fk__identity_use(&tls_of(ssl)->identities[0], ssl))
        return SSL_TLSEXT_ERR_OK;
    *alert = SSL_AD_INTERNAL_ERROR;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *arg)
{
    const fk_tls *tls = tls_of(ssl);
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_len, tls->protocols,
                                       tls->protocols_len, offered, offered_len);

    (void)arg;
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/*
 * A session keeps only the client's own certificate, and checking that again under other settings
 * needs its intermediates. As the session's application data, they go into its tickets too.
 */
static bool remember_intermediates(X509_STORE_CTX *chain)
{
    const SSL *ssl = X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx());
    const fk__certificates *verified = X509_STORE_CTX_get0_chain(chain);
    fk_buf all = { 0 };

    for (int i = 1; i < sk_X509_num(verified); i++) {
        X509 *issuer = sk_X509_value(verified, i);
        if (X509_self_signed(issuer, false) == 1)
            break;
        unsigned char *der = NULL;
        int len = i2d_X509(issuer, &der);
        if (len > 0)
            fk_buf_put(&all, fk_view(der, (size_t)len));
        all.failed |= len <= 0;
        OPENSSL_free(der);
    }
    bool remembered = !all.failed && SSL_SESSION_set1_ticket_appdata(SSL_get_session(ssl),
                                                                     all.start, fk_buf_len(&all));
    fk_buf_clear(&all);
    if (!remembered)
        X509_STORE_CTX_set_error(chain, X509_V_ERR_OUT_OF_MEM);
    return remembered;
}

fk_bytes fk__tls_client_intermediates(const SSL *ssl)
{
    void *der;
    size_t len;

    SSL_SESSION_get0_ticket_appdata(SSL_get_session(ssl), &der, &len);
    return fk_view(der, len);
}

/* As the handshake would. */
static bool verify_again(const fk_tls *tls, X509 *certificate, fk_bytes intermediates)
{
    const unsigned char *der = (const unsigned char *)intermediates.ptr;
    const unsigned char *end = der + intermediates.len;
    fk__certificates *untrusted = sk_X509_new_null();
    X509_STORE_CTX *chain = X509_STORE_CTX_new();
    bool valid = untrusted && chain;

    while (valid && der < end) {
        X509 *issuer = d2i_X509(NULL, &der, end - der);
        valid = issuer && X509_add_cert(untrusted, issuer, X509_ADD_FLAG_UP_REF);
        X509_free(issuer);
    }
    valid =
        valid &&
        X509_STORE_CTX_init(chain, SSL_CTX_get_cert_store(tls->ssl_ctx), certificate, untrusted) &&
        X509_STORE_CTX_set_default(chain, "ssl_client");
    if (valid)
        X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(chain),
                                         SSL_CTX_get_security_level(tls->ssl_ctx));
    valid = valid && X509_verify_cert(chain) == 1;
    X509_STORE_CTX_free(chain);
    fk__certificates_free(untrusted);
    ERR_clear_error();
    return valid;
}

/* Under the same settings only the date is checked, as when a session resumes. */
bool fk__tls_admits(const fk_tls *tls, X509 *certificate, fk_bytes intermediates,
                    fk_bytes trust_digest)
{
    int mode = SSL_CTX_get_verify_mode(tls->ssl_ctx);

    if (mode == SSL_VERIFY_NONE || !certificate)
        return !(mode & SSL_VERIFY_FAIL_IF_NO_PEER_CERT);
    if (fk_equal(trust_digest, fk_view(tls->trust_digest, sizeof tls->trust_digest)))
        return X509_cmp_current_time(X509_get0_notAfter(certificate)) > 0;
    return verify_again(tls, certificate, intermediates);
}

/* A parsed certificate takes many times its size, and is kept whether the chain needs it or not. */
static int verify_short_chain(X509_STORE_CTX *chain, void *arg)
{
    (void)arg;
    if (sk_X509_num(X509_STORE_CTX_get0_untrusted(chain)) <= MAX_CHAIN_LENGTH)
        return X509_verify_cert(chain) == 1 && remember_intermediates(chain);
    X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_CHAIN_TOO_LONG);
    return false;
}

/*
 * Resuming a session checks no certificate. So the session id context is a hash of these settings,
 * and a session does not resume once they have changed.
 */
static bool ask_for_certificates(fk_tls *tls, const fk__certificates *trusted, bool optional)
{
    SSL_CTX *ssl_ctx = tls->ssl_ctx;

    tls->trust_digest[0] = optional;
    SSL_CTX_set_verify(ssl_ctx, SSL_VERIFY_PEER | (optional ? 0 : SSL_VERIFY_FAIL_IF_NO_PEER_CERT),
                       NULL);
    SSL_CTX_set_max_cert_list(ssl_ctx, MAX_CHAIN_SIZE);
    SSL_CTX_set_cert_verify_callback(ssl_ctx, verify_short_chain, NULL);
    for (int i = 0; i < sk_X509_num(trusted); i++) {
        X509 *authority = sk_X509_value(trusted, i);
        unsigned char joined[2 * sizeof tls->trust_digest];

        memcpy(joined, tls->trust_digest, sizeof tls->trust_digest);
        if (!X509_digest(authority, EVP_sha256(), joined + sizeof tls->trust_digest, NULL) ||
            !SHA256(joined, sizeof joined, tls->trust_digest) ||
            !SSL_CTX_add_client_CA(ssl_ctx, authority))
            return false;
    }
    return SSL_CTX_set_session_id_context(ssl_ctx, tls->trust_digest, sizeof tls->trust_digest);
}

static bool configure_server(fk_tls *tls, const fk_tls_options *options,
                             const fk__certificates *trusted)
{
    SSL_CTX *ssl_ctx = tls->ssl_ctx;
    const fk__identity *only = tls->identities;

    tls->is_server = true;
    tls->keyring = options->keyring ? options->keyring : &tls->private_keyring;
    SSL_CTX_set_options(ssl_ctx, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_tlsext_servername_callback(ssl_ctx, choose_certificate);
    if (tls->identity_count == 1 &&
        !SSL_CTX_use_cert_and_key(ssl_ctx, only->leaf, only->key, only->intermediates, true))
        return false;
    if (tls->protocols_len)
        SSL_CTX_set_alpn_select_cb(ssl_ctx, choose_protocol, NULL);
    return fk__tls_enable_tickets(ssl_ctx) &&
           (!trusted || ask_for_certificates(tls, trusted, options->optional_certificate));
}

int fk_tls_new_server(fk_tls **out, const fk_tls_options *options)
{
    if (options->identity_count > 0)
        return fk__tls_new(out, options, configure_server);
    fk_log(FK_LOG_ERROR, "a TLS server needs a certificate");
    return -EINVAL;
}
