/* Session tickets under keys that rotate. */
#ifndef LIB_TLS_KEYRING_H
#define LIB_TLS_KEYRING_H

#include <fyke/tls.h>

#include <openssl/ssl.h>

enum { FK__TICKET_SECONDS = 2 * 60 * 60 };

/* One call of OpenSSL's ticket key callback. */
typedef struct {
    unsigned char *key_name;
    unsigned char *iv;
    EVP_CIPHER_CTX *cipher;
    EVP_MAC_CTX *mac;
} fk__ticket;

/*
 * Names the current key in a new ticket and sets its cipher and MAC up. Returns whether it could.
 */
bool fk__keyring_issue(fk_tls_keyring *keyring, fk_time now, fk__ticket ticket);

/* Sets the cipher and MAC up for a ticket that came back. Returns false if its key is gone. */
bool fk__keyring_redeem(fk_tls_keyring *keyring, fk_time now, fk__ticket ticket);

#endif
