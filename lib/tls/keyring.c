/*
 * Three random keys, one for each of the last three hours. No key follows from another, so once one
 * is overwritten, nothing on the server opens its tickets.
 *
 * Whoever first sees a new hour overwrites the oldest key and then announces the hour. Several may
 * do so at once, and any may be killed midway: a key is then a mix of random words, which is as
 * good as any. At worst, a ticket issued in that instant does not resume.
 */
#include "lib/tls/keyring.h"

#include <bsd/stdlib.h>
#include <openssl/core_names.h>
#include <stdatomic.h>

#define PERIOD FK_SECONDS(60 * 60)

enum { KEYS = 3, KEY_WORDS = 10, IV_SIZE = 16 };

union key {
    struct {
        unsigned char name[16], cipher[32], mac[32];
    };
    uint64_t words[KEY_WORDS];
};

struct ring {
    _Atomic int64_t hour; /* counted so that 0 is more than KEYS hours ago */
    _Atomic uint64_t keys[KEYS][KEY_WORDS];
};

static_assert(sizeof(struct ring) <= sizeof(fk_tls_keyring), "the public type has room for it");
static_assert(FK_SECONDS(FK__TICKET_SECONDS) == (KEYS - 1) * PERIOD, "keys outlast their tickets");

/* Returns the hour, which is later than `now` says if another process has seen a later one. */
static int64_t advance(struct ring *ring, fk_time now)
{
    int64_t hour = now / PERIOD + KEYS;
    int64_t announced = ring->hour;
    if (hour <= announced)
        return announced;

    for (int64_t each = hour; each > announced && each > hour - KEYS; each--) {
        for (size_t i = 0; i < KEY_WORDS; i++)
            ring->keys[each % KEYS][i] = (uint64_t)arc4random() << 32 | arc4random();
    }
    ring->hour = hour;
    return hour;
}

fk_time fk_tls_keyring_rotate(fk_tls_keyring *keyring, fk_time now)
{
    advance((struct ring *)keyring, now);
    return PERIOD - now % PERIOD;
}

static void load(union key *out, const struct ring *ring, int64_t slot)
{
    for (size_t i = 0; i < KEY_WORDS; i++)
        out->words[i] = ring->keys[slot][i];
}

static bool apply(union key *key, fk__ticket ticket, bool encrypting)
{
    char digest[] = "SHA256";
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, 0),
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key->mac, sizeof key->mac),
        OSSL_PARAM_construct_end(),
    };
    return EVP_MAC_CTX_set_params(ticket.mac, parameters) &&
           EVP_CipherInit_ex(ticket.cipher, EVP_aes_256_cbc(), NULL, key->cipher, ticket.iv,
                             encrypting);
}

bool fk__keyring_issue(fk_tls_keyring *keyring, fk_time now, fk__ticket ticket)
{
    struct ring *ring = (struct ring *)keyring;
    union key key;

    load(&key, ring, advance(ring, now) % KEYS);
    memcpy(ticket.key_name, key.name, sizeof key.name);
    arc4random_buf(ticket.iv, IV_SIZE);
    bool done = apply(&key, ticket, true);
    explicit_bzero(&key, sizeof key);
    return done;
}

bool fk__keyring_redeem(fk_tls_keyring *keyring, fk_time now, fk__ticket ticket)
{
    struct ring *ring = (struct ring *)keyring;
    union key key;
    bool done = false;

    advance(ring, now);
    for (int slot = 0; slot < KEYS && !done; slot++) {
        load(&key, ring, slot);
        done =
            memcmp(ticket.key_name, key.name, sizeof key.name) == 0 && apply(&key, ticket, false);
    }
    explicit_bzero(&key, sizeof key);
    return done;
}
