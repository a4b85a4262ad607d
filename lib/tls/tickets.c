/*
 * Session tickets. There are three random keys, one for each of the last three hours. No key is
 * derived from another, so once one is overwritten the server cannot decrypt its tickets.
 *
 * Workers share the keys without a lock. The first to see a new hour overwrites the oldest key and
 * then publishes the hour. Several may do so at once, and any may be killed midway. The key is then
 * a mix of random words, which is still random. At worst, a ticket issued in that instant does not
 * resume.
 *
 * A session keeps its first key however often it is resumed. So it ends with that key, and cannot
 * go on for ever without a look at the certificates (RFC 8446, 4.6.1).
 */
#include "lib/tls/tickets.h"

#include "lib/tls/keys.h"

#include <bsd/stdlib.h>
#include <openssl/core_names.h>

#define PERIOD FK_SECONDS(60 * 60)

enum { KEYS = 3, KEY_WORDS = 10, IV_SIZE = 16, TICKET_SECONDS = 2 * 60 * 60 };

/* In the server_name extension, the list's length, a type and a length come before the name. */
enum { NAME_OFFSET = 5 };

/* What OpenSSL's ticket key callback returns. */
enum { TICKET_UNUSABLE, TICKET_GOOD, TICKET_TO_RENEW };

union key {
    struct {
        unsigned char name[16], cipher[32], mac[32];
    };
    uint64_t words[KEY_WORDS];
};

/* The contents of an fk_tls_keyring. */
struct ticket_keys {
    _Atomic int64_t hour; /* counted so that 0 is more than KEYS hours ago */
    _Atomic uint64_t words[KEYS][KEY_WORDS];
};

static_assert(sizeof(struct ticket_keys) <= sizeof(fk_tls_keyring),
              "the public type has room for it");
static_assert(FK_SECONDS(TICKET_SECONDS) == (KEYS - 1) * PERIOD, "keys outlast their tickets");

/* Replaces the expired keys. Returns the current hour, or a later one that another process saw. */
static int64_t rotate(struct ticket_keys *keys, fk_time now)
{
    int64_t hour = now / PERIOD + KEYS;
    int64_t published = keys->hour;
    if (hour <= published)
        return published;

    for (int64_t each = hour; each > published && each > hour - KEYS; each--) {
        for (size_t i = 0; i < KEY_WORDS; i++)
            keys->words[each % KEYS][i] = (uint64_t)arc4random() << 32 | arc4random();
    }
    keys->hour = hour;
    return hour;
}

fk_time fk_tls_keyring_rotate(fk_tls_keyring *keyring, fk_time now)
{
    rotate((struct ticket_keys *)keyring, now);
    return PERIOD - now % PERIOD;
}

static void load_key(union key *out, const struct ticket_keys *keys, int64_t slot)
{
    for (size_t i = 0; i < KEY_WORDS; i++)
        out->words[i] = keys->words[slot][i];
}

static bool init_crypto(union key *key, const unsigned char *iv, EVP_CIPHER_CTX *cipher,
                        EVP_MAC_CTX *mac, bool encrypting)
{
    char digest[] = "SHA256";
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key->mac, sizeof key->mac),
        OSSL_PARAM_construct_end(),
    };
    return EVP_MAC_CTX_set_params(mac, parameters) &&
           EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key->cipher, iv, encrypting);
}

static bool find_key(union key *out, const struct ticket_keys *keys, const unsigned char *name)
{
    for (int slot = 0; slot < KEYS; slot++) {
        load_key(out, keys, slot);
        if (memcmp(name, out->name, sizeof out->name) == 0)
            return true;
    }
    return false;
}

static int on_ticket_key(SSL *ssl, unsigned char *key_name, unsigned char *iv,
                         EVP_CIPHER_CTX *cipher, EVP_MAC_CTX *mac, int issuing)
{
    const fk_tls *tls = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    struct ticket_keys *keys = (struct ticket_keys *)tls->keyring;
    struct tls_handshake *handshake = SSL_get_app_data(ssl);
    int64_t hour = rotate(keys, fk_loop_now(handshake->loop));
    union key key;

    if (issuing) {
        if (!SSL_session_reused(ssl))
            load_key(&key, keys, hour % KEYS);
        else if (!find_key(&key, keys, handshake->ticket_key_name))
            arc4random_buf(&key, sizeof key); /* it has just expired, but OpenSSL needs one */
        memcpy(key_name, key.name, sizeof key.name);
        arc4random_buf(iv, IV_SIZE);
    } else {
        memcpy(handshake->ticket_key_name, key_name, sizeof handshake->ticket_key_name);
    }
    bool usable =
        (issuing || find_key(&key, keys, key_name)) && init_crypto(&key, iv, cipher, mac, issuing);
    explicit_bzero(&key, sizeof key);
    if (!usable)
        return TICKET_UNUSABLE;
    /* A TLS 1.3 ticket is for one use. A renewed 1.2 ticket would carry the old secret on. */
    return !issuing && SSL_version(ssl) == TLS1_3_VERSION ? TICKET_TO_RENEW : TICKET_GOOD;
}

/*
 * TLS 1.2 must not resume a session under another name (RFC 6066, 3). OpenSSL does not check that,
 * and has not parsed the extension yet. It is a list of one name.
 */
static bool asks_for_same_name(SSL *ssl, const SSL_SESSION *session)
{
    const char *name = SSL_SESSION_get0_hostname(session);
    const unsigned char *list;
    size_t len;

    if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &list, &len))
        return !name;
    return name && len > NAME_OFFSET &&
           fk_equal(fk_skip(fk_view(list, len), NAME_OFFSET), fk_text(name));
}

/* Resuming checks no certificate, so without this a session could outlive the client's. */
static SSL_TICKET_RETURN check_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *key_name,
                                      size_t key_name_len, SSL_TICKET_STATUS status, void *arg)
{
    (void)key_name, (void)key_name_len, (void)arg;
    if (status != SSL_TICKET_SUCCESS && status != SSL_TICKET_SUCCESS_RENEW)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    if (SSL_version(ssl) != TLS1_3_VERSION && !asks_for_same_name(ssl, session))
        return SSL_TICKET_RETURN_IGNORE_RENEW;

    const X509 *certificate = SSL_SESSION_get0_peer(session);
    if (certificate && X509_cmp_current_time(X509_get0_notAfter(certificate)) <= 0)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

bool fk__tls_enable_tickets(SSL_CTX *ssl_ctx)
{
    SSL_CTX_set_num_tickets(ssl_ctx, 1); /* OpenSSL's second costs a twentieth of a handshake */
    SSL_CTX_set_timeout(ssl_ctx, TICKET_SECONDS);
    return SSL_CTX_set_tlsext_ticket_key_evp_cb(ssl_ctx, on_ticket_key) &&
           SSL_CTX_set_session_ticket_cb(ssl_ctx, NULL, check_ticket, NULL);
}
