/*
 * Small writes share a record, and large ones are encrypted from where they lie. Nothing is
 * encrypted for a socket that is full, so a slow reader costs no copy of a shared buffer or a file.
 */
#include "lib/tls/outbound.h"

#include <fyke/file.h>
#include <fyke/socket.h>

#include <errno.h>
#include <openssl/err.h>
#include <sys/param.h>
#include <unistd.h>

/* As the socket's own high water mark. */
enum { MAX_BACKLOG_IN_HANDSHAKE = 64 * 1024 };

/* Stands for data written after the end of the output, so that the socket fails later futures. */
static const fk_type late_write = { .name = "late write" };

static bool can_encrypt(const fk_ctx *ctx, const struct tls_connection *conn)
{
    return conn->ready && fk_is_writable(ctx);
}

bool fk__tls_is_holding_output(const struct tls_connection *conn)
{
    return conn->backlog.first || (!conn->ready && fk_buf_len(&conn->batch));
}

void fk__tls_transmit(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);
    fk_buf records = conn->wire.out;

    conn->wire.out = (fk_buf){ 0 };
    if (records.failed)
        fk_fail(ctx, -ENOMEM);
    else if (fk_buf_len(&records))
        fk_write_bytes(ctx, fk_buf_bytes(&records));
    fk_buf_clear(&records);
}

static void encrypt(fk_ctx *ctx, const struct tls_connection *conn, fk_bytes plain)
{
    if (!fk_is_open(ctx) || SSL_write(conn->ssl, plain.ptr, (int)plain.len) > 0)
        return;
    ERR_clear_error();
    fk_fail(ctx, -ENOMEM);
}

static void encrypt_batch(fk_ctx *ctx, struct tls_connection *conn)
{
    if (conn->batch.failed)
        fk_fail(ctx, -ENOMEM);
    else if (fk_buf_len(&conn->batch))
        encrypt(ctx, conn, fk_buf_bytes(&conn->batch));
    fk_buf_clear(&conn->batch);
}

void fk__tls_end_batch(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);

    fk_task_cancel(&conn->end_of_turn);
    if (conn->ready)
        encrypt_batch(ctx, conn);
    fk__tls_transmit(ctx);
}

static size_t room_in_batch(const struct tls_connection *conn)
{
    return TLS_RECORD_SIZE - fk_buf_len(&conn->batch);
}

static void batch_grew(fk_ctx *ctx, struct tls_connection *conn)
{
    if (room_in_batch(conn) == 0 || conn->batch.failed)
        encrypt_batch(ctx, conn);
    else
        fk_task_queue_tail(fk_loop_of(ctx), &conn->end_of_turn);
}

/* Takes what fits in the current record, and returns how much that is. Calls no other handler. */
static size_t take_bytes(fk_ctx *ctx, struct tls_connection *conn, fk_bytes bytes)
{
    bytes.len = MIN(bytes.len, room_in_batch(conn));
    if (bytes.len == TLS_RECORD_SIZE) {
        encrypt(ctx, conn, bytes);
    } else {
        fk_buf_put(&conn->batch, bytes);
        batch_grew(ctx, conn);
    }
    return bytes.len;
}

/* Likewise, and moves the region past it. */
static void take_from_file(fk_ctx *ctx, struct tls_connection *conn, fk_file_region *region)
{
    size_t size = MIN(region->len, room_in_batch(conn));
    char *room = fk_buf_reserve(&conn->batch, size);
    ssize_t count = room ? pread(region->fd, room, size, region->offset) : -1;

    if (count <= 0) {
        fk_fail(ctx, !room ? -ENOMEM : count == 0 ? -ENODATA : -errno);
        return;
    }
    region->offset += count;
    region->len -= (size_t)count;
    fk_buf_commit(&conn->batch, (size_t)count);
    batch_grew(ctx, conn);
}

static void end_records(fk_ctx *ctx, struct tls_connection *conn)
{
    encrypt_batch(ctx, conn);
    if (conn->ssl && !conn->failed && !SSL_in_init(conn->ssl) &&
        !(SSL_get_shutdown(conn->ssl) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(conn->ssl);
    fk__tls_transmit(ctx);
}

static void pass_on(fk_ctx *ctx, struct tls_connection *conn, fk_msg msg)
{
    if (msg.type == &fk_output_end_type)
        end_records(ctx, conn);
    else
        fk__tls_end_batch(ctx);
    fk_write(ctx, msg);
}

static void take_from_backlog(fk_ctx *ctx, struct tls_connection *conn)
{
    const fk__backlog_entry *first = conn->backlog.first;
    fk_file_region *region = (fk_file_region *)FK_AS(fk_file_region, first->message);

    if (!first->message.type) {
        size_t taken = take_bytes(ctx, conn, fk_chain_part_bytes(first->bytes.first));
        fk__backlog_consume(&conn->backlog, taken);
    } else if (region && region->len) {
        take_from_file(ctx, conn, region);
    } else {
        fk_msg message = fk__backlog_take_message(&conn->backlog);
        if (!region)
            pass_on(ctx, conn, message);
        fk_msg_drop(&message);
    }
    fk__tls_transmit(ctx);
}

static void report_writability(fk_ctx *ctx, struct tls_connection *conn)
{
    bool writable = fk_is_writable(ctx);

    if (fk_is_open(ctx) && conn->told_unwritable == writable) {
        conn->told_unwritable = !writable;
        fk_fire_writability(ctx, writable);
    }
}

void fk__tls_proceed(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);
    if (conn->sending)
        return;

    conn->sending = true;
    while (conn->backlog.first && can_encrypt(ctx, conn))
        take_from_backlog(ctx, conn);
    if (conn->closing && !fk__tls_is_holding_output(conn) && fk_is_open(ctx)) {
        end_records(ctx, conn);
        fk_close(ctx);
    }
    conn->sending = false;
    report_writability(ctx, conn);
}

static int write_bytes(fk_ctx *ctx, struct tls_connection *conn, fk_bytes bytes, bool directly)
{
    while (bytes.len && directly && !conn->backlog.first && can_encrypt(ctx, conn)) {
        bytes = fk_skip(bytes, take_bytes(ctx, conn, bytes));
        fk__tls_transmit(ctx);
    }
    return bytes.len ? fk__backlog_add_bytes(&conn->backlog, bytes) : 0;
}

static int write_chain(fk_ctx *ctx, struct tls_connection *conn, const fk_chain *chain,
                       bool directly)
{
    int err = 0;

    for (const fk_chain_part *part = chain->first; part && !err; part = fk_chain_part_next(part))
        err = write_bytes(ctx, conn, fk_chain_part_bytes(part), directly);
    return err;
}

static bool is_data(fk_msg msg)
{
    return FK_AS(fk_bytes, msg) || FK_AS(fk_chain, msg) || FK_AS(fk_file_region, msg);
}

static int accept_write(fk_ctx *ctx, struct tls_connection *conn, fk_msg msg, bool directly)
{
    if (conn->backlog.size > conn->tls->max_queued)
        return -ENOBUFS;
    if (conn->output_ending && is_data(msg))
        msg = (fk_msg){ .type = &late_write };
    if (msg.type == &fk_bytes_type)
        return write_bytes(ctx, conn, *FK_AS(fk_bytes, msg), directly);
    if (msg.type == &fk_chain_type)
        return write_chain(ctx, conn, FK_AS(fk_chain, msg), directly);
    if (msg.type == &fk_output_end_type)
        conn->output_ending = true;
    return fk__backlog_add_message(&conn->backlog, msg);
}

void fk__tls_write(fk_ctx *ctx, fk_msg msg)
{
    struct tls_connection *conn = fk_state(ctx);
    if (conn->failed || conn->closing || !fk_is_open(ctx))
        return;

    bool was_sending = conn->sending;
    conn->sending = true;
    int err = accept_write(ctx, conn, msg, !was_sending);
    if (err)
        fk_fail(ctx, err);
    if (!conn->ready && conn->backlog.size > MAX_BACKLOG_IN_HANDSHAKE)
        fk_set_full(ctx, true);
    conn->sending = was_sending;
    fk__tls_proceed(ctx);
}
