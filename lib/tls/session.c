/*
 * Keeps the facts of a session in one small allocation, and carries them to another worker. The
 * client's certificate is checked again there, since a reload may have changed whom to trust.
 */
#include "lib/tls/session.h"

#include "lib/loop/internal.h"
#include "lib/tls/server.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>

enum { MALLOC_OVERHEAD = 16, CERTIFICATE_MEMORY = 5 * 1024 /* of a typical one, parsed */ };

struct tls_session {
    X509 *certificate;
    uint32_t intermediates_len;
    uint16_t server_name_len;
    uint8_t protocol_len;
    bool resumed;
    char bytes[]; /* the protocol, the server's name, a NUL, and the client's intermediates */
};

struct facts {
    fk_bytes protocol, server_name, intermediates;
    bool resumed;
};

static struct facts facts_of(const struct tls_session *session)
{
    const char *name = session->bytes + session->protocol_len;

    return (struct facts){
        .protocol = fk_view(session->bytes, session->protocol_len),
        .server_name = fk_view(name, session->server_name_len),
        .intermediates = fk_view(name + session->server_name_len + 1, session->intermediates_len),
        .resumed = session->resumed,
    };
}

static size_t size_for(struct facts facts)
{
    return sizeof(struct tls_session) + facts.protocol.len + facts.server_name.len + 1 +
           facts.intermediates.len;
}

static size_t memory_of(const struct tls_session *session)
{
    return size_for(facts_of(session)) + MALLOC_OVERHEAD +
           (session->certificate ? CERTIFICATE_MEMORY : 0);
}

static char *append(char *end, fk_bytes bytes)
{
    return bytes.len ? mempcpy(end, bytes.ptr, bytes.len) : end;
}

/* It takes over the certificate, even if it fails. */
static struct tls_session *create(fk_loop *loop, struct facts facts, X509 *certificate)
{
    struct tls_session *session = malloc(size_for(facts));
    if (!session) {
        X509_free(certificate);
        return NULL;
    }

    *session = (struct tls_session){ .certificate = certificate,
                                     .intermediates_len = (uint32_t)facts.intermediates.len,
                                     .server_name_len = (uint16_t)facts.server_name.len,
                                     .protocol_len = (uint8_t)facts.protocol.len,
                                     .resumed = facts.resumed };
    char *name_end = append(append(session->bytes, facts.protocol), facts.server_name);
    *name_end = '\0';
    append(name_end + 1, facts.intermediates);
    *fk__loop_channel_memory(loop) += memory_of(session);
    return session;
}

struct tls_session *fk__tls_session_new(fk_loop *loop, const SSL *ssl)
{
    const char *name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    const unsigned char *protocol;
    unsigned protocol_len;

    SSL_get0_alpn_selected(ssl, &protocol, &protocol_len);
    struct facts facts = { .protocol = fk_view(protocol, protocol_len),
                           .server_name = fk_text(name ? name : ""),
                           .intermediates = fk__tls_client_intermediates(ssl),
                           .resumed = SSL_session_reused(ssl) };
    return create(loop, facts, SSL_get1_peer_certificate(ssl));
}

void fk__tls_session_free(fk_loop *loop, struct tls_session *session)
{
    if (!session)
        return;
    *fk__loop_channel_memory(loop) -= memory_of(session);
    X509_free(session->certificate);
    free(session);
}

fk_tls_session fk__tls_session_describe(const struct tls_session *session,
                                        const struct tls_suite *suite)
{
    struct facts facts = facts_of(session);

    return (fk_tls_session){
        .version = suite->is_tls13 ? "TLSv1.3" : "TLSv1.2",
        .cipher = suite->name,
        .protocol = facts.protocol,
        .server_name = facts.server_name.len ? facts.server_name.ptr : NULL,
        .certificate = session->certificate,
        .resumed = facts.resumed,
    };
}

void fk__tls_session_save(const struct tls_session *session, const fk_tls *tls, fk_buf *state)
{
    struct facts facts = facts_of(session);
    unsigned char *der = NULL;
    int der_len = session->certificate ? i2d_X509(session->certificate, &der) : 0;

    fk_save_bytes(state, facts.protocol);
    fk_save_bytes(state, facts.server_name);
    fk_save_bytes(state, facts.intermediates);
    fk_save_number(state, facts.resumed);
    fk_save_bytes(state, fk_view(der, der_len > 0 ? (size_t)der_len : 0));
    fk_save_bytes(state, fk_view(tls->trust_digest, sizeof tls->trust_digest));
    state->failed |= session->certificate && der_len <= 0;
    OPENSSL_free(der);
}

int fk__tls_session_restore(struct tls_session **out, fk_loop *loop, const fk_tls *tls,
                            fk_saved *saved)
{
    struct facts facts;
    facts.protocol = fk_restore_bytes(saved);
    facts.server_name = fk_restore_bytes(saved);
    facts.intermediates = fk_restore_bytes(saved);
    facts.resumed = fk_restore_number(saved);
    fk_bytes der = fk_restore_bytes(saved);
    fk_bytes trust_digest = fk_restore_bytes(saved);
    if (saved->failed || facts.protocol.len > UINT8_MAX || facts.server_name.len > UINT16_MAX ||
        facts.intermediates.len > UINT32_MAX)
        return -EPROTO;

    const unsigned char *start = (const unsigned char *)der.ptr;
    X509 *certificate = der.len ? d2i_X509(NULL, &start, (long)der.len) : NULL;
    if (der.len && !certificate) {
        ERR_clear_error();
        return -EPROTO;
    }
    *out = create(loop, facts, certificate);
    if (!*out)
        return -ENOMEM;
    if (tls->is_server && !fk__tls_admits(tls, certificate, facts.intermediates, trust_digest))
        return -EKEYREJECTED;
    return 0;
}
