/* The state of TLS on one channel. */
#ifndef LIB_TLS_CONNECTION_H
#define LIB_TLS_CONNECTION_H

#include "lib/tls/backlog.h"
#include "lib/tls/context.h"
#include "lib/tls/wire.h"

enum { TLS_RECORD_SIZE = SSL3_RT_MAX_PLAIN_LENGTH };

/*
 * Output is the batch and then the backlog. Invariant, except while `sending`: the batch is less
 * than a record, and there is a backlog only while it is not ready or the channel is unwritable.
 */
struct tls_connection {
    fk_tls *tls;
    SSL *ssl; /* NULL until a server has admitted the hello, and after a failed handshake */
    fk__wire wire;
    fk_buf batch; /* small writes, which are to share a record */
    fk__backlog backlog;
    fk_task end_of_turn;
    const char *problem;
    uint16_t charged_kib; /* see admission.h */
    uint8_t waits;        /* for room to start the handshake */

    bool established : 1;
    bool ready : 1; /* to encrypt: not while a ticket or a change of keys has only partly come */
    bool input_ended : 1;     /* by close_notify */
    bool output_ending : 1;   /* by close_notify too, once the backlog is gone */
    bool failed : 1;          /* OpenSSL may not be used again */
    bool closing : 1;         /* once the backlog is gone */
    bool sending : 1;         /* so calls that come back from other handlers must only queue */
    bool told_unwritable : 1; /* what later handlers last heard */
};

#endif
