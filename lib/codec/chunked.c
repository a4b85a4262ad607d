/*
 * The chunked writer, like Netty's ChunkedWriteHandler: it reads a source or a file a chunk at a
 * time while the channel is writable, and queues later writes behind it.
 *
 * It does not flush after a chunk. The socket fills to its high water mark and sends at the end of
 * the turn, so a fast peer with a long source cannot starve the loop's other channels.
 */
#include <fyke/buf.h>
#include <fyke/chunked.h>
#include <fyke/file.h>
#include <fyke/transport.h>

#include <errno.h>
#include <stdatomic.h>
#include <sys/param.h>
#include <unistd.h>

enum { DEFAULT_CHUNK_SIZE = 8192, DEFAULT_MAX_QUEUED = 64 << 20, DEFAULT_CLOSE_SECONDS = 60 };

/* With more than this queued, the channel is unwritable. It is the socket's default too. */
enum { HIGH_WATER = 64 * 1024 };

struct writer {
    fk_buf queue;         /* kept fk_msg, oldest first */
    size_t queued;        /* the memory that they take */
    size_t bytes;         /* the payload of those that are bytes or chains */
    size_t sent;          /* bytes of the first that have been written */
    int failure;          /* the error that ended the channel */
    bool in_write_queued; /* guards against reentry */
    bool muted;           /* changes of writability are not passed on */
    bool full;            /* this handler has made the channel unwritable */
    bool closing;         /* the close waits for the queue */
};

/* A source as a message. It is counted, so that `done` is called once, whoever drops it last. */
struct transfer {
    fk_source source;
    atomic_uint references; /* an offloaded handler drops it on its own thread */
};

/* Calls the source's `done`, unless that has happened. */
static void finish_transfer(struct transfer *transfer, int err)
{
    fk_source source = transfer->source;

    transfer->source.done = NULL;
    if (source.done)
        source.done(source.arg, err);
}

static int keep_transfer(void *body)
{
    (*(struct transfer **)body)->references++;
    return 0;
}

static void drop_transfer(void *body)
{
    struct transfer *transfer = *(struct transfer **)body;

    if (--transfer->references == 0) {
        finish_transfer(transfer, -EPIPE);
        fk_free(transfer);
    }
}

static const fk_type transfer_type = { "chunk source", sizeof(struct transfer *), keep_transfer,
                                       drop_transfer };

/* The transfer in a message, or NULL if it is of another type. */
static struct transfer *transfer_in(fk_msg msg)
{
    return msg.type == &transfer_type ? *(struct transfer *const *)msg.body : NULL;
}

static ssize_t read_source(struct transfer *transfer, char *room, size_t size)
{
    ssize_t len = transfer->source.read(transfer->source.arg, room, size);

    assert(len <= (ssize_t)size && "a source gives no more than it was asked for");
    return len;
}

void fk_write_source(fk_ctx *ctx, const fk_source *source)
{
    assert(source->read && "a source needs a read function");

    struct transfer *transfer = fk_alloc(sizeof *transfer);
    if (!transfer) {
        fk_fail(ctx, -ENOMEM);
        finish_transfer(&(struct transfer){ .source = *source }, -ENOMEM);
        return;
    }
    *transfer = (struct transfer){ *source, 1 };
    fk_write(ctx, (fk_msg){ &transfer_type, &transfer });
    drop_transfer(&transfer);
}

static size_t size_of(fk_msg msg)
{
    const fk_bytes *bytes = FK_AS(fk_bytes, msg);
    const fk_chain *chain = FK_AS(fk_chain, msg);

    return (bytes ? bytes->len : 0) + (chain ? chain->len : 0);
}

static size_t cost_of(fk_msg msg)
{
    return sizeof msg + msg.type->size + size_of(msg);
}

static int enqueue(struct writer *writer, const fk_chunked_options *options, fk_msg lent)
{
    fk_msg kept;

    if (writer->queued > (options->max_queued ? options->max_queued : DEFAULT_MAX_QUEUED))
        return -ENOBUFS;
    int err = fk_buf_reserve(&writer->queue, sizeof kept) ? fk_msg_keep(&kept, lent) : -ENOMEM;
    if (err)
        return err;
    fk_buf_put(&writer->queue, fk_view(&kept, sizeof kept));
    writer->queued += cost_of(kept);
    writer->bytes += size_of(kept);
    return 0;
}

static fk_msg first_message(const struct writer *writer)
{
    fk_msg msg;

    memcpy(&msg, writer->queue.start, sizeof msg);
    return msg;
}

static void finish_first(struct writer *writer, int err)
{
    fk_msg msg = first_message(writer);

    fk_buf_consume(&writer->queue, sizeof msg);
    if (fk_buf_len(&writer->queue) == 0)
        fk_buf_clear(&writer->queue);
    writer->queued -= cost_of(msg);
    writer->bytes -= size_of(msg);
    writer->sent = 0;
    if (transfer_in(msg))
        finish_transfer(transfer_in(msg), err);
    fk_msg_drop(&msg);
}

static bool is_chunked(fk_msg msg)
{
    return transfer_in(msg) || FK_AS(fk_file_region, msg);
}

static ssize_t read_region(const fk_file_region *region, size_t sent, char *room, size_t size)
{
    size_t left = region->len - sent;
    if (left == 0)
        return 0;

    ssize_t len = pread(region->fd, room, MIN(left, size), region->offset + (off_t)sent);
    if (len < 0)
        return -errno;
    return len ? len : -ENODATA;
}

/* Returns what a source's `read` does. */
static ssize_t write_chunk(fk_ctx *ctx, struct writer *writer, fk_msg msg)
{
    const fk_chunked_options *options = fk_config(ctx);
    const fk_file_region *region = FK_AS(fk_file_region, msg);
    size_t size = options->chunk_size ? options->chunk_size : DEFAULT_CHUNK_SIZE;
    fk_buf chunk = { 0 };
    char *room = fk_buf_reserve(&chunk, size);
    if (!room)
        return -ENOMEM;

    ssize_t len = region ? read_region(region, writer->sent, room, size)
                         : read_source(transfer_in(msg), room, size);
    if (len > 0) {
        writer->sent += (size_t)len;
        fk_buf_commit(&chunk, (size_t)len);
        fk_write_bytes(ctx, fk_buf_bytes(&chunk));
    }
    fk_buf_clear(&chunk);
    return len;
}

/* Writes the first message, or a chunk of it. Returns false if it has to wait. */
static bool write_first(fk_ctx *ctx, struct writer *writer)
{
    fk_msg msg = first_message(writer);

    if (!is_chunked(msg)) {
        fk_write(ctx, msg);
        finish_first(writer, 0);
        return true;
    }
    if (!fk_is_writable(ctx))
        return false;

    ssize_t len = write_chunk(ctx, writer, msg);
    if (len == -EAGAIN)
        return false;
    if (len < 0)
        fk_fail(ctx, (int)len);
    if (len <= 0)
        finish_first(writer, (int)len);
    return true;
}

/* This timeout is for a source that has no data. The socket has one for a peer that does not read.
 */
static void restart_close_timeout(fk_ctx *ctx, const struct writer *writer)
{
    fk_time timeout = ((const fk_chunked_options *)fk_config(ctx))->close_timeout;

    if (!timeout)
        timeout = FK_SECONDS(DEFAULT_CLOSE_SECONDS);
    if (writer->closing)
        fk_set_deadline(ctx, fk_is_writable(ctx) || writer->full ? timeout : FK_NEVER);
}

static void set_full_muted(fk_ctx *ctx, struct writer *writer, bool full)
{
    bool was_muted = writer->muted;

    writer->muted = true;
    writer->full = full;
    fk_set_full(ctx, full);
    writer->muted = was_muted;
}

/*
 * Writes that wait behind a source with no data, or are dropped during a close, never fill the
 * socket. So this makes the channel unwritable instead, and returns whether it did. The flush comes
 * first because TLS sends nothing after that.
 */
static bool apply_back_pressure(fk_ctx *ctx, struct writer *writer)
{
    if ((writer->queued <= HIGH_WATER && !writer->closing) || !fk_is_writable(ctx))
        return false;
    fk_flush(ctx);
    if (!fk_is_writable(ctx))
        return false;
    set_full_muted(ctx, writer, true);
    return true;
}

static void write_queued(fk_ctx *ctx)
{
    struct writer *writer = fk_state(ctx);
    if (writer->in_write_queued)
        return;

    bool was_full = false;
    writer->in_write_queued = true;
    for (;;) {
        was_full |= writer->full; /* a source's own functions may write too */
        if (writer->full)
            set_full_muted(ctx, writer, false);
        if (fk_buf_len(&writer->queue) == 0 || !fk_is_open(ctx) || !write_first(ctx, writer))
            break;
        restart_close_timeout(ctx, writer);
    }
    writer->in_write_queued = false;
    if (writer->closing && fk_buf_len(&writer->queue) == 0) {
        fk_set_deadline(ctx, FK_NEVER);
        fk_close(ctx);
        fk_resume(ctx);
    } else if (was_full && !apply_back_pressure(ctx, writer) && fk_is_writable(ctx) &&
               !writer->muted) {
        fk_fire_writability(ctx, true);
    }
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    struct writer *writer = fk_state(ctx);
    bool is_first = fk_buf_len(&writer->queue) == 0;

    if (!fk_is_open(ctx))
        return;
    if (is_first && !is_chunked(msg) && !writer->closing) {
        fk_write(ctx, msg);
        return;
    }

    int err = writer->closing ? 0 : enqueue(writer, fk_config(ctx), msg);
    if (err)
        fk_fail(ctx, err);
    else if (is_first && !writer->closing)
        write_queued(ctx);
    else if (apply_back_pressure(ctx, writer))
        fk_fire_writability(ctx, false);
}

static size_t held_output(fk_ctx *ctx)
{
    return ((const struct writer *)fk_state(ctx))->bytes;
}

static void on_flush(fk_ctx *ctx)
{
    write_queued(ctx);
    fk_flush(ctx);
}

/* The queue is written first. If that fills the channel again, later handlers are not told. */
static void on_writability(fk_ctx *ctx, bool writable)
{
    struct writer *writer = fk_state(ctx);

    if (writer->muted)
        return;
    restart_close_timeout(ctx, writer);
    if (writable) {
        writer->muted = true;
        write_queued(ctx);
        writer->muted = false;
    }
    if (writable == fk_is_writable(ctx))
        fk_fire_writability(ctx, writable);
}

static void on_close(fk_ctx *ctx)
{
    struct writer *writer = fk_state(ctx);

    if (writer->closing)
        return;
    writer->closing = true;
    fk_pause(ctx);
    restart_close_timeout(ctx, writer);
    write_queued(ctx);
}

static void on_deadline(fk_ctx *ctx)
{
    fk_fail(ctx, -ETIMEDOUT);
}

static void on_error(fk_ctx *ctx, int err)
{
    if (!fk_is_open(ctx))
        ((struct writer *)fk_state(ctx))->failure = err;
    fk_fire_error(ctx, err);
}

static void on_removed(fk_ctx *ctx)
{
    struct writer *writer = fk_state(ctx);

    if (fk_buf_len(&writer->queue) && fk_is_open(ctx)) {
        writer->failure = -ECANCELED;
        fk_fail(ctx, writer->failure);
    }
    while (fk_buf_len(&writer->queue))
        finish_first(writer, writer->failure ? writer->failure : -EPIPE);
    fk_buf_clear(&writer->queue);
}

/* Moving: the state is empty, or has each queued message after its kind. */

enum { STATE_VERSION = 1 };
enum saved_kind { SAVED_BYTES, SAVED_REGION, SAVED_OUTPUT_END };

static void save_chain(fk_buf *state, const fk_chain *chain)
{
    fk_save_number(state, chain->len);
    for (const fk_chain_part *part = chain->first; part; part = fk_chain_part_next(part))
        fk_buf_put(state, fk_chain_part_bytes(part));
}

/* A source cannot move, so it has to finish first. So do messages for other handlers to encode. */
static int save_message(fk_buf *state, fk_msg msg, size_t sent)
{
    const fk_file_region *region = FK_AS(fk_file_region, msg);

    if (region) {
        fk_file_region rest = { region->fd, region->offset + (off_t)sent, region->len - sent };
        fk_save_number(state, SAVED_REGION);
        return fk_save_file_region(state, &rest);
    }
    if (msg.type == &fk_bytes_type) {
        fk_save_number(state, SAVED_BYTES);
        fk_save_bytes(state, *FK_AS(fk_bytes, msg));
    } else if (msg.type == &fk_chain_type) {
        fk_save_number(state, SAVED_BYTES);
        save_chain(state, FK_AS(fk_chain, msg));
    } else if (msg.type == &fk_output_end_type) {
        fk_save_number(state, SAVED_OUTPUT_END);
    } else if (msg.type != &fk_write_barrier_type) {
        return -EAGAIN;
    }
    return 0;
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct writer *writer = fk_state(ctx);
    int err = 0;

    if (fk_buf_len(&writer->queue) == 0)
        return writer->closing ? -EAGAIN : 0;
    fk_save_number(state, STATE_VERSION);
    fk_save_number(state, writer->closing);
    for (size_t at = 0; at < fk_buf_len(&writer->queue) && !err; at += sizeof(fk_msg)) {
        fk_msg msg;
        memcpy(&msg, writer->queue.start + at, sizeof msg);
        err = save_message(state, msg, at == 0 ? writer->sent : 0);
    }
    return err;
}

static int restore_message(fk_ctx *ctx, struct writer *writer, fk_saved *saved)
{
    uint64_t kind = fk_restore_number(saved);

    if (kind == SAVED_OUTPUT_END)
        return enqueue(writer, fk_config(ctx), (fk_msg){ .type = &fk_output_end_type });
    if (kind == SAVED_BYTES) {
        fk_bytes bytes = fk_restore_bytes(saved);
        return saved->failed ? -EPROTO : enqueue(writer, fk_config(ctx), FK_MSG(fk_bytes, &bytes));
    }

    fk_file_region region;
    int err = kind == SAVED_REGION ? fk_restore_file_region(saved, &region) : -EPROTO;
    if (err)
        return err;
    err = enqueue(writer, fk_config(ctx), FK_MSG(fk_file_region, &region));
    close(region.fd);
    return err;
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct writer *writer = fk_state(ctx);
    fk_saved saved = { .rest = state };

    while (fk_buf_len(&writer->queue)) /* what on_added wrote was sent before the move */
        finish_first(writer, -ECANCELED);
    if (state.len == 0)
        return 0;

    int err = fk_restore_number(&saved) == STATE_VERSION ? 0 : -EPROTO;
    writer->closing = fk_restore_number(&saved);
    while (saved.rest.len && !err)
        err = restore_message(ctx, writer, &saved);
    if (err) {
        fk_abort(ctx); /* a close would make the output look complete */
        return err;
    }
    if (writer->closing)
        fk_pause(ctx);
    write_queued(ctx);
    return 0;
}

fk_stage fk_chunked_writer(const fk_chunked_options *options)
{
    static const fk_chunked_options defaults;
    static const fk_handler handler = {
        .name = "chunked",
        .config_size = sizeof(fk_chunked_options),
        .state_size = sizeof(struct writer),
        .on_removed = on_removed,
        .on_writability = on_writability,
        .on_error = on_error,
        .on_write = on_write,
        .on_flush = on_flush,
        .on_close = on_close,
        .held_output = held_output,
        .on_deadline = on_deadline,
        .on_save = on_save,
        .on_restore = on_restore,
        .state_version = STATE_VERSION,
    };

    return (fk_stage){ .handler = &handler, .cfg = options ? options : &defaults };
}
