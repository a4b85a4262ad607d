/* A server's choices during a handshake: certificate, protocol, and whether to resume. */
#include "lib/tls/admission.h"
#include "lib/tls/context.h"
#include "lib/tls/keyring.h"

#include <fyke/log.h>

#include <errno.h>
#include <openssl/x509v3.h>

enum { TICKET_UNUSABLE, TICKET_GOOD, TICKET_TO_RENEW };

static const fk_tls *tls_of(const SSL *ssl)
{
    return SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
}

/*
 * Backwards, so that of two with one type of key the earlier stays. An RSA and an EC one both do.
 */
static bool use_those_covering(SSL *ssl, const char *name, unsigned flags)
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
    if (name && (use_those_covering(ssl, name, X509_CHECK_FLAG_NO_WILDCARDS) ||
                 use_those_covering(ssl, name, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS)))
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
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_len, tls->protocols,
                                        tls->protocols_len, offered, offered_len);

    (void)arg;
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

/* A TLS 1.3 ticket is for one use. Renewing one of 1.2 would put its old secret under a new key. */
static int find_ticket_key(SSL *ssl, unsigned char *key_name, unsigned char *iv,
                           EVP_CIPHER_CTX *cipher, EVP_MAC_CTX *mac, int issuing)
{
    fk__ticket ticket = { key_name, iv, cipher, mac };
    fk_tls_keyring *keyring = tls_of(ssl)->keyring;
    fk_time now = fk_loop_now(SSL_get_app_data(ssl));

    if (issuing)
        return fk__keyring_issue(keyring, now, ticket) ? TICKET_GOOD : TICKET_UNUSABLE;
    if (!fk__keyring_redeem(keyring, now, ticket))
        return TICKET_UNUSABLE;
    return SSL_version(ssl) == TLS1_3_VERSION ? TICKET_TO_RENEW : TICKET_GOOD;
}

/* Each resumption brings a new ticket, with which a client could outlive its certificate. */
static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *key_name,
                                      size_t key_name_len, SSL_TICKET_STATUS status, void *arg)
{
    (void)ssl, (void)key_name, (void)key_name_len, (void)arg;
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;

    const X509 *certificate = SSL_SESSION_get0_peer(session);
    if (certificate && X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

/* A parsed certificate takes many times its size, and is kept whether the chain needs it or not. */
static int verify_short_chain(X509_STORE_CTX *chain, void *arg)
{
    (void)arg;
    if (sk_X509_num(X509_STORE_CTX_get0_untrusted(chain)) <= TLS_MAX_CHAIN_LENGTH)
        return X509_verify_cert(chain);
    X509_STORE_CTX_set_error(chain, X509_V_ERR_CERT_CHAIN_TOO_LONG);
    return false;
}

/* A session resumes only under the rules that admitted it, since resuming checks no certificate. */
static bool ask_for_certificates(SSL_CTX *openssl, const fk__certificates *trusted, bool optional)
{
    unsigned char rules[SSL_MAX_SID_CTX_LENGTH] = { optional };

    SSL_CTX_set_verify(openssl, SSL_VERIFY_PEER | (optional ? 0 : SSL_VERIFY_FAIL_IF_NO_PEER_CERT),
                       NULL);
    SSL_CTX_set_max_cert_list(openssl, TLS_MAX_CHAIN_SIZE);
    SSL_CTX_set_cert_verify_callback(openssl, verify_short_chain, NULL);
    for (int i = 0; i < sk_X509_num(trusted); i++) {
        X509 *authority = sk_X509_value(trusted, i);
        unsigned char joined[2 * sizeof rules];

        memcpy(joined, rules, sizeof rules);
        if (!X509_digest(authority, EVP_sha256(), joined + sizeof rules, NULL) ||
            !SHA256(joined, sizeof joined, rules) || !SSL_CTX_add_client_CA(openssl, authority))
            return false;
    }
    return SSL_CTX_set_session_id_context(openssl, rules, sizeof rules);
}

static bool specialize(fk_tls *tls, const fk_tls_options *options, const fk__certificates *trusted)
{
    SSL_CTX *openssl = tls->openssl;

    tls->is_server = true;
    tls->keyring = options->keyring ? options->keyring : &tls->private_keyring;
    SSL_CTX_set_options(openssl, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_timeout(openssl, FK__TICKET_SECONDS);
    SSL_CTX_set_tlsext_servername_callback(openssl, choose_certificate);
    if (tls->protocols_len)
        SSL_CTX_set_alpn_select_cb(openssl, choose_protocol, NULL);
    return SSL_CTX_set_tlsext_ticket_key_evp_cb(openssl, find_ticket_key) &&
           SSL_CTX_set_session_ticket_cb(openssl, NULL, judge_ticket, NULL) &&
           (!trusted || ask_for_certificates(openssl, trusted, options->optional_certificate));
}

int fk_tls_new_server(fk_tls **out, const fk_tls_options *options)
{
    if (options->identity_count > 0)
        return fk__tls_new(out, options, specialize);
    fk_log(FK_LOG_ERROR, "a TLS server needs a certificate");
    return -EINVAL;
}
