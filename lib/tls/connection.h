/*
 * The state of TLS on one channel. Each of these files uses only those after it:
 *
 *   handler.c     the pipeline's events
 *   migration.c   saving and restoring
 *   handshake.c   from the hello to the session event
 *   input.c       from records to reads
 *   transition.c  changes of state, failure, and the charge for memory
 *   output.c      batching and queueing writes
 *   session.c     what was agreed
 *   keys.c        taking the keys out of OpenSSL's handshake
 *   record.c      the record protocol
 *   cipher.c      its cryptography
 */
#ifndef LIB_TLS_CONNECTION_H
#define LIB_TLS_CONNECTION_H

#include "lib/tls/keys.h"
#include "lib/tls/session.h"

#include <errno.h>

/*
 * INACTIVE  -> HANDSHAKE         the channel is active
 * HANDSHAKE -> SUSPENDED         the handshake is over, or the connection has been restored
 * READY     -> SUSPENDED         the connection has been saved
 * SUSPENDED -> READY             after the session event, or at the end of the loop's turn
 * HANDSHAKE -> HANDSHAKE_FAILED  final
 * READY or SUSPENDED -> FAILED   final
 */
enum __attribute__((packed)) tls_state {
    TLS_INACTIVE,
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

/* An idle connection is this and its session, so every byte here counts. */
struct tls_connection {
    fk_tls *tls;
    struct tls_handshake *handshake; /* a server has none until it has admitted the hello */
    struct tls_session *session;     /* once established */
    struct tls_records records;
    char *partial;             /* the first `partial_len` bytes of a record, or NULL */
    struct tls_writes *writes; /* those that are not encrypted yet, or NULL */
    fk_task task; /* ends the loop's turn: sends the batch or a client's hello, or resumes */
    const char *problem;
    uint16_t partial_len;
    uint16_t charged_kib;   /* see fk__tls_set_charge() */
    uint8_t memory_retries; /* above 0 while the handshake waits for memory */
    enum tls_state state;
    enum tls_output output;
    bool close_notify_received : 1;
    bool sending : 1; /* a write that re-enters from another handler may only be queued */
    bool reported_unwritable : 1; /* in the last on_writability of later handlers */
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

/* The error for a peer that breaks the protocol, or refuses the connection. */
static inline int tls_protocol_error(const struct tls_connection *conn)
{
    return conn->tls->is_server ? -ECONNABORTED : -EPROTO;
}

#endif
