/*
 * Turns writes into records. Small writes are copied into a batch and share a record; a full record
 * is encrypted straight from the caller's bytes.
 *
 * While the handshake is unfinished or the socket is full, writes wait unencrypted in a queue. So a
 * slow reader costs no copy of a shared buffer or a file.
 */
#include "lib/tls/output.h"

#include "lib/buffer/block.h"
#include "lib/pipeline/channel.h"

#include <fyke/file.h>
#include <fyke/log.h>
#include <fyke/socket.h>
#include <fyke/transport.h>

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

/* The same as the socket's high water mark. */
enum { MAX_PENDING_IN_HANDSHAKE = 64 * 1024 };

enum { SMALL_BATCH = 400 };

/*
 * Replaces data that is written after fk_end_output(). The socket refuses it, and so fails the
 * futures of later writes.
 */
static const fk_type write_after_end = { .name = "late write" };

/* A kept message that is not bytes, if `message.type` is set, and then the bytes that followed. */
struct tls_pending_write {
    struct tls_pending_write *next;
    fk_msg message;
    fk_chain bytes;
};

/* Writes that cannot be encrypted yet, oldest first. */
struct tls_write_queue {
    struct tls_pending_write *first, *last;
    size_t size; /* of the entries and their bytes */
};

/*
 * A connection has this only while it holds writes. `batch` is sent before `pending`. Invariants,
 * except while `sending`: the batch is less than a record, and writes are pending only if the state
 * is not READY or the channel is unwritable.
 */
struct tls_writes {
    fk_buf batch; /* small writes that will share a record */
    struct tls_write_queue pending;
    char first_batch[SMALL_BATCH]; /* the batch starts here, which often saves it a block */
};

/* A buffer that takes a block only when it outgrows `room`. */
static fk_buf buffer_in(char *room, size_t size)
{
    return (fk_buf){ .start = room, .end = room, .limit = room + size };
}

static bool allocate_writes(struct tls_connection *conn)
{
    if (!conn->writes && (conn->writes = fk_alloc(sizeof *conn->writes))) {
        conn->writes->batch = buffer_in(conn->writes->first_batch, SMALL_BATCH);
        conn->writes->pending = (struct tls_write_queue){ 0 };
    }
    return conn->writes;
}

static void free_writes_if_empty(struct tls_connection *conn)
{
    const struct tls_writes *writes = conn->writes;

    if (writes && !conn->sending && !writes->batch.block && !fk_buf_len(&writes->batch) &&
        !writes->pending.first) {
        fk_free(conn->writes);
        conn->writes = NULL;
    }
}

static bool has_pending(const struct tls_connection *conn)
{
    return conn->writes && conn->writes->pending.first;
}

static int queue_append(struct tls_write_queue *queue, struct tls_pending_write filled)
{
    struct tls_pending_write *entry = fk_alloc(sizeof *entry);
    if (!entry) {
        fk_msg_drop(&filled.message);
        fk_chain_clear(&filled.bytes);
        return -ENOMEM;
    }

    *entry = filled;
    *(queue->last ? &queue->last->next : &queue->first) = entry;
    queue->last = entry;
    queue->size += sizeof *entry + entry->bytes.len;
    return 0;
}

static int queue_add_bytes(struct tls_write_queue *queue, fk_bytes bytes)
{
    struct tls_pending_write entry = { 0 };
    int err = fk_chain_add(queue->last ? &queue->last->bytes : &entry.bytes, bytes);

    if (err || bytes.len == 0)
        return err;
    if (!queue->last)
        return queue_append(queue, entry);
    queue->size += bytes.len;
    return 0;
}

static int queue_add_message(struct tls_write_queue *queue, fk_msg message)
{
    struct tls_pending_write entry = { 0 };
    int err = fk_msg_keep(&entry.message, message);

    return err ? err : queue_append(queue, entry);
}

static void remove_first_if_empty(struct tls_write_queue *queue)
{
    struct tls_pending_write *first = queue->first;
    if (first->message.type || first->bytes.len)
        return;

    queue->first = first->next;
    if (!queue->first)
        queue->last = NULL;
    queue->size -= sizeof *first;
    fk_free(first);
}

static fk_msg queue_take_message(struct tls_write_queue *queue)
{
    fk_msg message = queue->first->message;

    queue->first->message = (fk_msg){ 0 };
    remove_first_if_empty(queue);
    return message;
}

static void queue_consume(struct tls_write_queue *queue, size_t size)
{
    fk_chain_consume(&queue->first->bytes, size);
    queue->size -= size;
    remove_first_if_empty(queue);
}

void fk__tls_discard_output(struct tls_connection *conn)
{
    if (!conn->writes)
        return;

    struct tls_write_queue *pending = &conn->writes->pending;
    fk_buf_clear(&conn->writes->batch);
    while (pending->first) {
        fk_msg_drop(&pending->first->message);
        queue_consume(pending, pending->first->bytes.len);
    }
    free_writes_if_empty(conn);
}

size_t fk__tls_held_output(fk_ctx *ctx)
{
    const struct tls_writes *writes = ((const struct tls_connection *)fk_state(ctx))->writes;

    return writes ? fk_buf_len(&writes->batch) + writes->pending.size : 0;
}

static bool can_encrypt(const fk_ctx *ctx, const struct tls_connection *conn)
{
    return conn->state == TLS_READY && fk_is_writable(ctx);
}

bool fk__tls_has_pending_output(const struct tls_connection *conn)
{
    return has_pending(conn) ||
           (conn->writes && conn->state != TLS_READY && fk_buf_len(&conn->writes->batch));
}

void fk__tls_send_records(fk_ctx *ctx, fk_buf *records)
{
    fk_buf taken = *records;

    *records = (fk_buf){ 0 };
    if (taken.failed)
        fk_fail(ctx, -ENOMEM);
    else if (fk_buf_len(&taken))
        fk_write_bytes(ctx, fk_buf_bytes(&taken));
    if (taken.block)
        fk_buf_clear(&taken);
}

void fk__tls_send_alert(fk_ctx *ctx, struct tls_connection *conn, uint8_t alert)
{
    fk_buf record = { 0 };

    if (fk_is_open(ctx))
        fk__tls_seal_alert(&conn->records, alert, &record);
    fk__tls_send_records(ctx, &record);
}

/* Without close_notify, since the output is cut short. */
__attribute__((cold)) static void fail_for_spent_key(fk_ctx *ctx, struct tls_connection *conn)
{
    conn->problem = "TLS 1.2 has sent as much as one AES-GCM key can protect";
    fk_log(FK_LOG_WARN, "closing a connection: %s", conn->problem);
    fk_fail(ctx, -EKEYEXPIRED);
}

/* A channel that has left for another worker is not open. */
static void encrypt(fk_ctx *ctx, struct tls_connection *conn, fk_bytes plain, fk_buf *records)
{
    if (!fk_is_open(ctx))
        return;
    if (tls_key_is_spent(&conn->records))
        fail_for_spent_key(ctx, conn);
    else
        fk__tls_seal_data(&conn->records, plain, records);
}

static void encrypt_batch(fk_ctx *ctx, struct tls_connection *conn, fk_buf *records)
{
    if (conn->writes->batch.failed)
        records->failed = true;
    else if (fk_buf_len(&conn->writes->batch))
        encrypt(ctx, conn, fk_buf_bytes(&conn->writes->batch), records);
    fk_buf_clear(&conn->writes->batch);
}

void fk__tls_flush_batch(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);
    if (conn->state != TLS_READY || !conn->writes)
        return;

    char room[2 * SMALL_BATCH];
    fk_buf records = buffer_in(room, sizeof room);
    fk_task_cancel(&conn->task);
    encrypt_batch(ctx, conn, &records);
    free_writes_if_empty(conn);
    fk__tls_send_records(ctx, &records);
}

static size_t room_in_batch(const struct tls_connection *conn)
{
    return conn->records.max_plain - fk_buf_len(&conn->writes->batch);
}

static void encrypt_or_schedule(fk_ctx *ctx, struct tls_connection *conn, fk_buf *records)
{
    if (room_in_batch(conn) == 0 || conn->writes->batch.failed)
        encrypt_batch(ctx, conn, records);
    else
        fk_task_queue_tail(fk_loop_of(ctx), &conn->task);
}

/* Takes what fits in the current record, and returns how much that is. Calls no other handler. */
static size_t take_bytes(fk_ctx *ctx, struct tls_connection *conn, fk_bytes bytes, fk_buf *records)
{
    bytes.len = MIN(bytes.len, room_in_batch(conn));
    if (bytes.len == conn->records.max_plain) {
        encrypt(ctx, conn, bytes, records);
    } else {
        fk_buf_put(&conn->writes->batch, bytes);
        encrypt_or_schedule(ctx, conn, records);
    }
    return bytes.len;
}

/* The same for a file. It advances the region past what it took. */
static void take_from_file(fk_ctx *ctx, struct tls_connection *conn, fk_file_region *region,
                           fk_buf *records)
{
    size_t size = MIN(region->len, room_in_batch(conn));
    char *room = fk_buf_reserve(&conn->writes->batch, size);
    ssize_t count = room ? pread(region->fd, room, size, region->offset) : -1;

    if (count <= 0) {
        fk_fail(ctx, !room ? -ENOMEM : count == 0 ? -ENODATA : -errno);
        return;
    }
    region->offset += count;
    region->len -= (size_t)count;
    fk_buf_commit(&conn->writes->batch, (size_t)count);
    encrypt_or_schedule(ctx, conn, records);
}

static void send_close_notify(fk_ctx *ctx, struct tls_connection *conn)
{
    fk__tls_flush_batch(ctx);
    if (conn->state == TLS_READY)
        fk__tls_send_alert(ctx, conn, SSL_AD_CLOSE_NOTIFY);
}

static void forward_message(fk_ctx *ctx, struct tls_connection *conn, fk_msg msg)
{
    if (msg.type == &fk_output_end_type)
        send_close_notify(ctx, conn);
    else
        fk__tls_flush_batch(ctx);
    fk_write(ctx, msg);
}

static void take_from_pending(fk_ctx *ctx, struct tls_connection *conn)
{
    const struct tls_pending_write *first = conn->writes->pending.first;
    fk_file_region *region = (fk_file_region *)FK_AS(fk_file_region, first->message);
    fk_buf records = { 0 };

    if (!first->message.type) {
        size_t taken = take_bytes(ctx, conn, fk_chain_part_bytes(first->bytes.first), &records);
        queue_consume(&conn->writes->pending, taken);
    } else if (region && region->len) {
        take_from_file(ctx, conn, region, &records);
    } else {
        fk_msg message = queue_take_message(&conn->writes->pending);
        if (!region)
            forward_message(ctx, conn, message);
        fk_msg_drop(&message);
    }
    fk__tls_send_records(ctx, &records);
}

static void report_writability(fk_ctx *ctx, struct tls_connection *conn)
{
    bool writable = fk_is_writable(ctx);

    if (fk_is_open(ctx) && conn->reported_unwritable == writable) {
        conn->reported_unwritable = !writable;
        fk_fire_writability(ctx, writable);
    }
}

void fk__tls_process_output(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);
    if (conn->sending)
        return;

    conn->sending = true;
    while (has_pending(conn) && can_encrypt(ctx, conn))
        take_from_pending(ctx, conn);
    if (conn->output == TLS_OUTPUT_CLOSING && conn->state != TLS_SUSPENDED &&
        !fk__tls_has_pending_output(conn) && fk_is_open(ctx)) {
        send_close_notify(ctx, conn);
        fk_close(ctx);
    }
    conn->sending = false;
    free_writes_if_empty(conn);
    report_writability(ctx, conn);
}

static int write_bytes(fk_ctx *ctx, struct tls_connection *conn, fk_bytes bytes, bool directly)
{
    while (bytes.len && directly && !conn->writes->pending.first && can_encrypt(ctx, conn)) {
        fk_buf records = { 0 };
        bytes = fk_skip(bytes, take_bytes(ctx, conn, bytes, &records));
        fk__tls_send_records(ctx, &records);
    }
    return bytes.len ? queue_add_bytes(&conn->writes->pending, bytes) : 0;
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
    if (!allocate_writes(conn))
        return -ENOMEM;
    if (conn->writes->pending.size > conn->tls->max_queued)
        return -ENOBUFS;
    if (conn->output == TLS_OUTPUT_ENDING && is_data(msg))
        msg = (fk_msg){ .type = &write_after_end };
    if (msg.type == &fk_bytes_type)
        return write_bytes(ctx, conn, *FK_AS(fk_bytes, msg), directly);
    if (msg.type == &fk_chain_type)
        return write_chain(ctx, conn, FK_AS(fk_chain, msg), directly);
    if (msg.type == &fk_output_end_type)
        conn->output = TLS_OUTPUT_ENDING;
    return queue_add_message(&conn->writes->pending, msg);
}

void fk__tls_write(fk_ctx *ctx, fk_msg msg)
{
    struct tls_connection *conn = fk_state(ctx);
    if (tls_has_failed(conn) || conn->output == TLS_OUTPUT_CLOSING || !fk_is_open(ctx))
        return;

    bool was_sending = conn->sending;
    conn->sending = true;
    int err = accept_write(ctx, conn, msg, !was_sending);
    if (err)
        fk_fail(ctx, err);
    else if (conn->state != TLS_READY && conn->writes->pending.size > MAX_PENDING_IN_HANDSHAKE)
        fk_set_full(ctx, true);
    conn->sending = was_sending;
    fk__tls_process_output(ctx);
}

/* Moving: the state is how far the output has got, and a list of writes. */

enum saved_write { SAVED_LIST_END, SAVED_BYTES, SAVED_OUTPUT_END, SAVED_FILE_REGION };

/* A pool that has no room for a large block may have small ones. */
enum { RESTORED_PIECE = 60 * 1024 };

/* Futures stay behind, and so do the messages that only serve them. */
static int save_message(fk_msg message, fk_buf *state)
{
    const fk_file_region *region = FK_AS(fk_file_region, message);

    if (region) {
        fk_save_number(state, SAVED_FILE_REGION);
        return fk_save_file_region(state, region);
    }
    if (message.type == &fk_output_end_type)
        fk_save_number(state, SAVED_OUTPUT_END);
    else if (message.type && message.type != &fk_write_barrier_type &&
             message.type != &write_after_end)
        return -EAGAIN;
    return 0;
}

int fk__tls_save_output(const struct tls_connection *conn, fk_buf *state)
{
    const struct tls_writes *writes = conn->writes ? conn->writes : &(struct tls_writes){ 0 };

    fk_save_number(state, conn->output);
    fk_save_number(state, SAVED_BYTES);
    fk_save_bytes(state, fk_buf_bytes(&writes->batch));
    for (const struct tls_pending_write *each = writes->pending.first; each; each = each->next) {
        int err = save_message(each->message, state);
        if (err)
            return err;
        fk_save_number(state, SAVED_BYTES);
        fk_save_number(state, each->bytes.len);
        fk_buf_reserve(state, each->bytes.len);
        for (const fk_chain_part *part = each->bytes.first; part; part = fk_chain_part_next(part))
            fk_buf_put(state, fk_chain_part_bytes(part));
    }
    fk_save_number(state, SAVED_LIST_END);
    return 0;
}

static int restore_bytes(struct tls_write_queue *queue, fk_bytes bytes)
{
    size_t size = fk__block_is_worth_sharing(bytes) ? bytes.len : RESTORED_PIECE;
    int err = 0;

    for (size_t at = 0; at < bytes.len && !err; at += size)
        err = queue_add_bytes(queue, fk_slice(bytes, at, MIN(bytes.len - at, size)));
    return err;
}

static int restore_region(struct tls_write_queue *queue, fk_saved *saved)
{
    fk_file_region region;
    int err = fk_restore_file_region(saved, &region);
    if (err)
        return err;

    err = queue_add_message(queue, FK_MSG(fk_file_region, &region));
    close(region.fd);
    return err;
}

static int restore_write(struct tls_write_queue *queue, uint64_t kind, fk_saved *saved)
{
    switch (kind) {
    case SAVED_BYTES:
        return restore_bytes(queue, fk_restore_bytes(saved));
    case SAVED_OUTPUT_END:
        return queue_add_message(queue, (fk_msg){ .type = &fk_output_end_type });
    case SAVED_FILE_REGION:
        return restore_region(queue, saved);
    default:
        return -EPROTO;
    }
}

int fk__tls_restore_output(fk_ctx *ctx, struct tls_connection *conn, fk_saved *saved)
{
    if (!allocate_writes(conn))
        return -ENOMEM;

    struct tls_write_queue *queue = &conn->writes->pending, later = *queue;
    uint64_t output = fk_restore_number(saved);
    int err = output <= TLS_OUTPUT_CLOSING ? 0 : -EPROTO;

    *queue = (struct tls_write_queue){ 0 };
    for (uint64_t kind; !err && (kind = fk_restore_number(saved)) != SAVED_LIST_END;)
        err = restore_write(queue, kind, saved);
    if (later.first) {
        *(queue->last ? &queue->last->next : &queue->first) = later.first;
        queue->last = later.last;
        queue->size += later.size;
    }
    free_writes_if_empty(conn);
    if (err)
        return err;

    conn->output = (enum tls_output)MAX(output, conn->output);
    if (conn->output != TLS_OUTPUT_OPEN)
        fk__channel_stop_producers(ctx->channel);
    conn->reported_unwritable = !fk_is_writable(ctx);
    return 0;
}
