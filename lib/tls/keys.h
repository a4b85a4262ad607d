/* Takes the keys and sequence numbers out of OpenSSL's handshake, for the record layer. */
#ifndef LIB_TLS_KEYS_H
#define LIB_TLS_KEYS_H

#include "lib/tls/bio.h"
#include "lib/tls/record.h"

/* What a connection has only during its handshake. It is the app data of `ssl`. */
struct tls_handshake {
    SSL *ssl;
    fk_loop *loop;
    fk__bio_buffers bio;
    struct tls_records *records; /* collects the secrets and sequence numbers as they come */
    size_t in_secret_size, out_secret_size;
    unsigned char finished_nonce[8];   /* see fk__tls_note_flight() */
    unsigned char ticket_key_name[16]; /* of the ticket that the client has shown */
};

/* Installs the callbacks that follow the handshakes of this context. */
void fk__tls_follow_handshakes(SSL_CTX *ssl_ctx);

/* SSL_do_handshake(), for such a context. */
int fk__tls_do_handshake(SSL *ssl);

/* Call it with what OpenSSL has written in `bio.out`, before that is sent. */
void fk__tls_note_flight(struct tls_handshake *handshake);

/* Completes `records` after the handshake. Returns false if it cannot, and they stay unusable. */
bool fk__tls_take_keys(struct tls_handshake *handshake);

#endif
