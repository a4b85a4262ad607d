/*
 * The record layer: all the cryptography after the handshake. It reads from `bio.in`, appends to
 * `bio.out`, and never calls the pipeline.
 */
#ifndef LIB_TLS_RECORD_H
#define LIB_TLS_RECORD_H

#include "lib/tls/connection.h"

enum { TLS_NEED_INPUT = 0, TLS_CLOSE_NOTIFY = -1, TLS_PROTOCOL_ERROR = -2 };

/*
 * Decrypts at most one record of data. Returns its length, or one of the values above. The cause of
 * an error is in OpenSSL's queue. It may write an alert or a KeyUpdate.
 */
int fk__tls_record_read(struct tls_connection *conn, char plain[TLS_RECORD_SIZE]);

/* Encrypts one record, of 1 to TLS_RECORD_SIZE bytes. Returns false if memory is short. */
bool fk__tls_record_write(struct tls_connection *conn, fk_bytes plain);

/* Writes close_notify, unless that is done or the connection cannot send it. */
void fk__tls_record_close(struct tls_connection *conn);

/* Whether a handshake message, such as a ticket, has partly arrived. Writes must then wait. */
bool fk__tls_record_is_mid_message(const struct tls_connection *conn);

/* Whether it holds part of a record. */
bool fk__tls_record_has_input(const struct tls_connection *conn);

/* Frees the buffers that hold nothing. */
void fk__tls_record_trim(struct tls_connection *conn);

#endif
