/*
 * The state of TLS on one channel. Each of these files uses only those after it:
 *
 *   handler.c     the pipeline's events, and input
 *   handshake.c   from the hello to the session event
 *   transition.c  changes of state, failure, and the charge for OpenSSL's memory
 *   output.c      batching and queueing writes
 *   record.c      encrypting and decrypting records, once the handshake is over
 */
#ifndef LIB_TLS_CONNECTION_H
#define LIB_TLS_CONNECTION_H

#include "lib/tls/bio.h"
#include "lib/tls/context.h"

#include <openssl/err.h>

enum { TLS_RECORD_SIZE = SSL3_RT_MAX_PLAIN_LENGTH };

/*
 * HANDSHAKE -> SUSPENDED         the handshake is over, and later handlers get the session event
 * SUSPENDED -> READY             after that event, or once the message is whole
 * READY     -> SUSPENDED         a ticket or a KeyUpdate has partly arrived
 * HANDSHAKE -> HANDSHAKE_FAILED  final
 * READY or SUSPENDED -> FAILED   final
 */
enum __attribute__((packed)) tls_state {
    TLS_HANDSHAKE,
    TLS_HANDSHAKE_FAILED,
    TLS_SUSPENDED, /* records are read, but writes wait */
    TLS_READY,
    TLS_FAILED,
};

/* It only moves forward. The last two send close_notify once the pending writes are gone. */
enum __attribute__((packed)) tls_output {
    TLS_OUTPUT_OPEN,
    TLS_OUTPUT_ENDING,  /* after fk_end_output() */
    TLS_OUTPUT_CLOSING, /* after fk_close(); writes are dropped */
};

/* Writes that cannot be encrypted yet, oldest first. */
struct tls_write_queue {
    struct tls_pending_write *first, *last;
    size_t size; /* of the entries and their bytes */
};

/*
 * `batch` is sent before `pending`. Invariants, except while `sending`: the batch is less than a
 * record, and writes are pending only if the state is not READY or the channel is unwritable.
 */
struct tls_connection {
    fk_tls *tls;
    SSL *ssl; /* NULL until a server has admitted the hello, and after a failed handshake */
    fk__bio_buffers bio;
    fk_buf batch; /* small writes that will share a record */
    struct tls_write_queue pending;
    fk_task flush_task; /* sends the batch at the end of the loop's turn */
    const char *problem;
    uint16_t charged_kib;   /* see fk__tls_set_charge() */
    uint8_t memory_retries; /* above 0 while the handshake waits for memory */
    enum tls_state state;
    enum tls_output output;
    bool close_notify_received;
    bool sending;             /* a write that re-enters from another handler may only be queued */
    bool reported_unwritable; /* in the last on_writability of later handlers */
};

/* Whether the handshake succeeded, whatever has happened since. */
static inline bool tls_is_established(const struct tls_connection *conn)
{
    return conn->state >= TLS_SUSPENDED;
}

static inline bool tls_has_failed(const struct tls_connection *conn)
{
    return conn->state == TLS_HANDSHAKE_FAILED || conn->state == TLS_FAILED;
}

/* SSL_get_error() would take an error that other code left in the queue for this connection's. */
static inline void tls_clear_stale_errors(void)
{
    if (ERR_peek_error())
        ERR_clear_error();
}

#endif
