/* The other end of the fuzzed connection: libssl, on memory buffers. */
#ifndef TESTS_FUZZ_TLS_PEER_H
#define TESTS_FUZZ_TLS_PEER_H

#include "tests/fuzz/fuzz.h"

#include <openssl/ssl.h>

#define HOST "fuzz.test"

struct peer {
    SSL *ssl;
    size_t max_record; /* of plain bytes */
    fk_buf read;
    unsigned key_updates; /* that it has received */
    enum { PEER_OPEN, PEER_GOT_CLOSE_NOTIFY, PEER_GOT_FATAL_ALERT } state;
    int alert;
};

/* A PEM file with a self-signed certificate for HOST and its key. Both ends show and trust it. */
const char *identity_file(void);

/* The script chooses the version, the cipher, the size of records, padding and tickets. */
void peer_open(struct peer *peer, bool is_server, fk_bytes *script);
void peer_close(struct peer *peer);

/* Goes on with the handshake and reads. Anything but data or an alert is a finding. */
void peer_feed(struct peer *peer, fk_bytes bytes);

/* Moves the records that it has made to the end of `out`. */
void peer_take_output(struct peer *peer, fk_buf *out);

#endif
