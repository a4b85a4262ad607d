/* OpenSSL's end of a channel: a BIO that reads lent bytes and writes into a pooled buffer. */
#ifndef LIB_TLS_WIRE_H
#define LIB_TLS_WIRE_H

#include <fyke/buf.h>

#include <openssl/bio.h>

typedef struct {
    fk_bytes in; /* lent, for the length of one call of OpenSSL */
    fk_buf out;
} fk__wire;

/* Each returns NULL if memory is short. The method and the wire must outlive the BIO. */
BIO_METHOD *fk__wire_method_new(void);
BIO *fk__wire_bio_new(const BIO_METHOD *method, fk__wire *wire);

#endif
