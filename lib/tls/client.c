/* Whom a client trusts, and whom it expects. */
#include "lib/tls/client.h"

#include <fyke/log.h>

#include <bsd/string.h>
#include <errno.h>
#include <openssl/x509v3.h>

static bool specialize(fk_tls *tls, const fk_tls_options *options, const fk__certificates *trusted)
{
    SSL_CTX *openssl = tls->openssl;

    if (SSL_CTX_set_alpn_protos(openssl, tls->protocols, tls->protocols_len) != 0)
        return false;
    if (options->skip_verification)
        return true;
    SSL_CTX_set_verify(openssl, SSL_VERIFY_PEER, NULL);
    return trusted || SSL_CTX_set_default_verify_paths(openssl);
}

int fk_tls_new_client(fk_tls **out, const fk_tls_options *options)
{
    if (options->identity_count <= 1)
        return fk__tls_new(out, options, specialize);
    fk_log(FK_LOG_ERROR, "a TLS client has at most one certificate");
    return -EINVAL;
}

/* SNI carries no address, and neither it nor a certificate has the dot that may end a name. */
static int expect_host(SSL *ssl, const char *host)
{
    char name[TLSEXT_MAXLEN_host_name + 1];

    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host))
        return 0;
    size_t len = strlcpy(name, host, sizeof name);
    if (len == 0 || len >= sizeof name || *name == '.')
        return -EINVAL;
    if (name[len - 1] == '.')
        name[len - 1] = '\0';
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(ssl, name) && SSL_set_tlsext_host_name(ssl, name) ? 0 : -ENOMEM;
}

int fk__tls_expect(SSL *ssl, const fk_tls_peer *peer)
{
    if (!peer->host)
        return -EINVAL;
    if (peer->tls->identity_count && !fk__identity_use(&peer->tls->identities[0], ssl))
        return -ENOMEM;
    return expect_host(ssl, peer->host);
}
