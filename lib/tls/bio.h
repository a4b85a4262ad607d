/* The BIO through which OpenSSL does its handshake. It uses memory, never the socket. */
#ifndef LIB_TLS_BIO_H
#define LIB_TLS_BIO_H

#include <fyke/buf.h>

#include <openssl/bio.h>

typedef struct {
    fk_bytes in; /* lent for one call of OpenSSL, which advances it past what it reads */
    fk_buf out;  /* records that have yet to be written to the channel */
} fk__bio_buffers;

/* Each returns NULL if memory is short. The method and the buffers must outlive the BIO. */
BIO_METHOD *fk__bio_method_new(void);
BIO *fk__bio_new(const BIO_METHOD *method, fk__bio_buffers *buffers);

#endif
