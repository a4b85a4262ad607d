/*
 * Cuts input into records, and fires what they hold. A whole record is decrypted straight from the
 * socket's buffer. One that has partly come is gathered on the heap, so that reading goes on when
 * the pool is spent: input may be what frees memory.
 */
#include "lib/tls/input.h"

#include "lib/tls/output.h"
#include "lib/tls/transition.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* Larger records are decrypted into the pool, so that handlers can keep them without a copy. */
enum { MAX_ON_STACK = 2048 };

/* The connection goes on, unless it is HTTP/2 (RFC 9113, section 9.2.1). */
static void refuse_renegotiation(fk_ctx *ctx, struct tls_connection *conn)
{
    fk_tls_session session = fk__tls_session_describe(conn->session, conn->records.suite);

    if (fk_equal(session.protocol, FK_LIT("h2")))
        fk__tls_fail_with_alert(ctx, SSL_AD_UNEXPECTED_MESSAGE, "HTTP/2 forbids renegotiation");
    else
        fk__tls_send_alert(ctx, conn, SSL_AD_NO_RENEGOTIATION);
}

static void act_on(fk_ctx *ctx, struct tls_connection *conn, struct tls_opened opened)
{
    if (opened.kind == TLS_CLOSE_NOTIFY) {
        conn->close_notify_received = true;
        fk_fire_read_complete(ctx);
        fk_fire_input_end(ctx);
    } else if (opened.kind == TLS_RENEGOTIATION) {
        refuse_renegotiation(ctx, conn);
    } else if (opened.kind == TLS_BAD_RECORD) {
        fk__tls_fail_with_alert(ctx, opened.alert, opened.problem);
    } else {
        fk_abort(ctx); /* closing would send the records that the socket holds (RFC 8446, 6) */
        fk__tls_fail(ctx, tls_protocol_error(conn), opened.problem);
    }
}

static void read_record(fk_ctx *ctx, struct tls_connection *conn, fk_bytes record)
{
    char stack[TLS_MAX_SEALED];
    fk_buf pooled = { 0 };
    size_t size = record.len - TLS_HEADER_SIZE - TLS_TAG_SIZE;
    char *room = record.len > MAX_ON_STACK ? fk_buf_reserve(&pooled, size) : NULL;
    struct tls_opened opened = fk__tls_open_record(&conn->records, record, room ? room : stack);

    if (opened.kind != TLS_DATA) {
        act_on(ctx, conn, opened);
    } else if (opened.len) {
        fk_bytes bytes = { room ? room : stack, opened.len, pooled.block };
        fk_fire_read(ctx, FK_MSG(fk_bytes, &bytes));
    }
    if (room)
        fk_buf_clear(&pooled);
}

/* The size of the record that begins here, or of a header until that has come. */
static size_t size_wanted(const struct tls_connection *conn, fk_bytes in)
{
    return in.len < TLS_HEADER_SIZE ? TLS_HEADER_SIZE : fk__tls_record_size(&conn->records, in.ptr);
}

bool fk__tls_is_partial(const struct tls_connection *conn, fk_bytes in)
{
    return in.len < size_wanted(conn, in);
}

bool fk__tls_hold_partial(fk_ctx *ctx, struct tls_connection *conn, fk_bytes start)
{
    size_t capacity = start.len < TLS_HEADER_SIZE ? TLS_MAX_SEALED : size_wanted(conn, start);

    conn->partial = malloc(capacity);
    if (!conn->partial)
        return false;
    memcpy(conn->partial, start.ptr, start.len);
    conn->partial_len = (uint16_t)start.len;
    if (conn->tls->is_server)
        fk__tls_set_charge(ctx, conn, howmany(capacity, 1024));
    return true;
}

static size_t continue_partial(fk_ctx *ctx, struct tls_connection *conn, fk_bytes in)
{
    char *partial = conn->partial;
    size_t len = conn->partial_len;
    size_t used = MIN(in.len, size_wanted(conn, fk_view(partial, len)) - len);

    memcpy(partial + len, in.ptr, used);
    conn->partial_len = (uint16_t)(len + used);

    fk_bytes record = fk_view(partial, len + used);
    if (fk__tls_is_partial(conn, record))
        return used;
    conn->partial = NULL;
    conn->partial_len = 0;
    fk__tls_set_charge(ctx, conn, 0);
    read_record(ctx, conn, record);
    free(partial);
    return used;
}

ssize_t fk__tls_read(fk_ctx *ctx, struct tls_connection *conn, fk_bytes in)
{
    if (conn->partial)
        return (ssize_t)continue_partial(ctx, conn, in);

    size_t size = size_wanted(conn, in);
    if (in.len < size)
        return fk__tls_hold_partial(ctx, conn, in) ? (ssize_t)in.len : -ENOMEM;
    read_record(ctx, conn, fk_slice(in, 0, size));
    return (ssize_t)size;
}
