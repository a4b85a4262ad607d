#include "tests/fuzz/tls/peer.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/mman.h>

static const struct suite {
    int version;
    const char *name;
} suites[] = {
    { TLS1_3_VERSION, "TLS_AES_128_GCM_SHA256" },
    { TLS1_3_VERSION, "TLS_AES_256_GCM_SHA384" },
    { TLS1_3_VERSION, "TLS_CHACHA20_POLY1305_SHA256" },
    { TLS1_2_VERSION, "ECDHE-ECDSA-AES128-GCM-SHA256" },
    { TLS1_2_VERSION, "ECDHE-ECDSA-AES256-GCM-SHA384" },
    { TLS1_2_VERSION, "ECDHE-ECDSA-CHACHA20-POLY1305" },
};

/* Ed25519's signatures have one length, so a script cuts the same records at each run. */
static void write_identity(BIO *file)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    X509 *certificate = X509_new();
    X509_EXTENSION *names = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "DNS:" HOST);
    X509_NAME *subject = X509_get_subject_name(certificate);

    CHECK(X509_set_version(certificate, X509_VERSION_3) && X509_set_pubkey(certificate, key));
    CHECK(X509_gmtime_adj(X509_getm_notBefore(certificate), -86400));
    CHECK(X509_gmtime_adj(X509_getm_notAfter(certificate), 365L * 86400));
    CHECK(X509_NAME_add_entry_by_txt(subject, "O", MBSTRING_ASC, (const uint8_t *)HOST, -1, -1, 0));
    CHECK(X509_set_issuer_name(certificate, subject) && X509_add_ext(certificate, names, -1));
    CHECK(X509_sign(certificate, key, NULL) && PEM_write_bio_X509(file, certificate));
    CHECK(PEM_write_bio_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL));
    X509_EXTENSION_free(names);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

const char *identity_file(void)
{
    static char path[32];

    if (!path[0]) {
        int fd = memfd_create("identity", 0);
        BIO *file = BIO_new_fd(fd, BIO_NOCLOSE);
        CHECK(fd >= 0 && file);
        write_identity(file);
        BIO_free(file);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    return path;
}

static SSL_CTX *settings(void)
{
    static SSL_CTX *shared;

    if (!shared) {
        shared = SSL_CTX_new(TLS_method());
        CHECK(shared && SSL_CTX_use_certificate_chain_file(shared, identity_file()));
        CHECK(SSL_CTX_use_PrivateKey_file(shared, identity_file(), SSL_FILETYPE_PEM));
        CHECK(SSL_CTX_load_verify_file(shared, identity_file()));
        CHECK(SSL_CTX_set_session_id_context(shared, (const uint8_t *)HOST, sizeof HOST));
        CHECK(SSL_CTX_set1_groups_list(shared, "X25519")); /* the fastest */
        SSL_CTX_set_session_cache_mode(shared, SSL_SESS_CACHE_OFF);
    }
    return shared;
}

static void on_message(int is_sent, int version, int type, const void *message, size_t len,
                       SSL *ssl, void *arg)
{
    struct peer *peer = arg;

    (void)version, (void)ssl;
    if (!is_sent && type == SSL3_RT_HANDSHAKE && len > 0)
        peer->key_updates += *(const uint8_t *)message == SSL3_MT_KEY_UPDATE;
}

void peer_open(struct peer *peer, bool is_server, fk_bytes *script)
{
    const struct suite *suite = &suites[choose(script, COUNT(suites))];
    SSL *ssl = SSL_new(settings());

    *peer =
        (struct peer){ .ssl = ssl, .max_record = SSL3_RT_MAX_PLAIN_LENGTH >> choose(script, 6) };
    CHECK(ssl && SSL_set_min_proto_version(ssl, suite->version));
    CHECK(SSL_set_max_proto_version(ssl, suite->version));
    CHECK(suite->version == TLS1_3_VERSION ? SSL_set_ciphersuites(ssl, suite->name)
                                           : SSL_set_cipher_list(ssl, suite->name));
    CHECK(SSL_set_max_send_fragment(ssl, (long)peer->max_record));
    CHECK(SSL_set_block_padding(ssl, (size_t)1 << choose(script, 15)));

    unsigned tickets = choose(script, 3);
    CHECK(SSL_set_num_tickets(ssl, tickets));
    if (tickets == 0)
        SSL_set_options(ssl, SSL_OP_NO_TICKET);
    if (choose(script, 2))
        SSL_clear_options(ssl, SSL_OP_ENABLE_MIDDLEBOX_COMPAT);

    SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    SSL_set_msg_callback(ssl, on_message);
    SSL_set_msg_callback_arg(ssl, peer);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    (is_server ? SSL_set_accept_state : SSL_set_connect_state)(ssl);
}

void peer_close(struct peer *peer)
{
    SSL_free(peer->ssl);
    fk_buf_clear(&peer->read);
}

static void note_failure(struct peer *peer)
{
    peer->state = PEER_GOT_FATAL_ALERT;
    peer->alert = ERR_GET_REASON(ERR_peek_error()) - SSL_AD_REASON_OFFSET;
    if (peer->alert <= 0 || peer->alert > UINT8_MAX) {
        ERR_print_errors_fp(stderr);
        fail_check(__FILE__, __LINE__, "libssl accepts what fyke sends");
    }
    ERR_clear_error();
}

void peer_feed(struct peer *peer, fk_bytes bytes)
{
    static char plain[SSL3_RT_MAX_PLAIN_LENGTH];
    int len;

    CHECK(bytes.len == 0 || BIO_write(SSL_get_rbio(peer->ssl), bytes.ptr, (int)bytes.len) > 0);
    if (peer->state != PEER_OPEN)
        return;
    while ((len = SSL_read(peer->ssl, plain, sizeof plain)) > 0)
        fk_buf_put(&peer->read, fk_view(plain, (size_t)len));

    int reason = SSL_get_error(peer->ssl, len);
    if (reason == SSL_ERROR_ZERO_RETURN)
        peer->state = PEER_GOT_CLOSE_NOTIFY;
    else if (reason != SSL_ERROR_WANT_READ)
        note_failure(peer);
}

void peer_take_output(struct peer *peer, fk_buf *out)
{
    char *records;
    long len = BIO_get_mem_data(SSL_get_wbio(peer->ssl), &records);

    fk_buf_put(out, fk_view(records, (size_t)len));
    CHECK(BIO_reset(SSL_get_wbio(peer->ssl)) > 0);
}
