/*
 * The record layer: everything that TLS does after the handshake. It works on bytes, and knows
 * neither the pipeline nor an SSL.
 */
#ifndef LIB_TLS_RECORD_H
#define LIB_TLS_RECORD_H

#include "lib/tls/cipher.h"

#include <fyke/migration.h>

#include <openssl/ssl.h>

enum {
    TLS_HEADER_SIZE = SSL3_RT_HEADER_LENGTH,
    TLS_RECORD_SIZE = SSL3_RT_MAX_PLAIN_LENGTH,
    TLS_MAX_SEALED = TLS_HEADER_SIZE + 8 + TLS_RECORD_SIZE + TLS_TAG_SIZE, /* TLS 1.2 with GCM */
    TLS_MAX_IDLE_RECORDS = 32, /* empty records, warnings, tickets and key updates in a row */
};

/* TLS 1.3 replaces a key after this many records. AES-GCM's limit is 2^24.5 (RFC 8446, 5.5). */
#define TLS_RECORDS_PER_KEY (UINT64_C(1) << 24)

/*
 * TLS 1.2 has the same limit (RFC 9325, 4.4), but no way to replace a key, so the connection ends.
 * The limit is for full records, and it is their AES blocks that matter. Counting those lets small
 * records go on for far longer. This many are 360 GiB.
 */
#define TLS_BLOCKS_PER_KEY (UINT64_C(360) << 26)

/* One direction's keys. A record's nonce is `iv` XOR `sequence`. */
struct __attribute__((packed, aligned(4))) tls_traffic {
    uint64_t sequence; /* of the next record */
    unsigned char key[TLS_MAX_KEY], iv[TLS_NONCE_SIZE];
    union __attribute__((packed)) {           /* it is saved as bytes, whichever it is */
        unsigned char secret[TLS_MAX_SECRET]; /* TLS 1.3 derives the next keys from it */
        uint64_t blocks;                      /* that TLS 1.2 has encrypted with AES-GCM */
    };
};

/* What must be sent before more data. It only rises, until that KeyUpdate has been sent. */
enum __attribute__((packed)) tls_sending {
    TLS_SEND_DATA,
    TLS_SEND_KEY_UPDATE,
    TLS_SEND_KEY_UPDATE_REQUEST, /* and then one that asks the peer to update its keys too */
    TLS_SEND_NOTHING,            /* final: after close_notify or a fatal alert */
};

struct tls_records {
    const struct tls_suite *suite; /* NULL until the handshake is over */
    struct tls_traffic in, out;

    /*
     * A handshake message can span records. Its type and length collect in `message_header`, and
     * the length there then counts down as the body is read.
     */
    uint32_t message_header;
    uint8_t message_header_len;

    uint8_t idle_records;
    uint16_t max_plain; /* less than TLS_RECORD_SIZE if the client asked for that (RFC 6066) */
    enum tls_sending sending;
    bool is_server;
};

/* What a record held. */
struct tls_opened {
    enum {
        TLS_DATA, /* of `len` bytes, which is 0 if the record was the record layer's own */
        TLS_CLOSE_NOTIFY,
        TLS_RENEGOTIATION, /* to be refused with a warning */
        TLS_BAD_RECORD,    /* to be answered with the fatal `alert` */
        TLS_PEER_FAILED,   /* a fatal alert */
    } kind;
    uint16_t len;
    uint8_t alert;
    const char *problem; /* for the last two */
};

/* Derives TLS 1.3's key and IV from the secret. Returns false if memory is short. */
bool fk__tls_derive_keys(const struct tls_suite *suite, struct tls_traffic *traffic);

/* The size of the record with this header. If the header is refused, that is the header's size. */
size_t fk__tls_record_size(const struct tls_records *records, const char header[TLS_HEADER_SIZE]);

/* Opens a record of that size into `plain`, which has room for as much. */
struct tls_opened fk__tls_open_record(struct tls_records *records, fk_bytes record, char *plain);

/* Whether no more data may be sealed. Only TLS 1.2 with AES-GCM has explicit nonces. */
static inline bool tls_key_is_spent(const struct tls_records *records)
{
    return records->suite->explicit_nonce_size && records->out.blocks >= TLS_BLOCKS_PER_KEY;
}

/*
 * These append records to `out`, or mark it as failed. `plain` has 1 to `max_plain` bytes. After
 * close_notify, a fatal alert or a failure, they seal nothing more.
 */
void fk__tls_seal_data(struct tls_records *records, fk_bytes plain, fk_buf *out);
void fk__tls_seal_alert(struct tls_records *records, uint8_t alert, fk_buf *out);

/* Wipes the keys. Nothing is sealed afterwards. */
void fk__tls_wipe_records(struct tls_records *records);

/* Saving makes `state` secret. Restoring needs `is_server`, and returns false for a bad state. */
void fk__tls_save_records(const struct tls_records *records, fk_buf *state);
bool fk__tls_restore_records(struct tls_records *records, fk_saved *saved);

#endif
