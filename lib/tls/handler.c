/* TLS as a handler: the life of a connection. */
#include "lib/tls/admission.h"
#include "lib/tls/inbound.h"
#include "lib/tls/outbound.h"

#include <errno.h>

#define NAME "tls"

/* OpenSSL frees its buffers itself after data, but not after a ticket or a change of keys. */
static void release_buffers(const struct tls_connection *conn)
{
    if (conn->ready && tls_is_between_records(conn->ssl))
        SSL_free_buffers(conn->ssl);
}

static void on_read_complete(fk_ctx *ctx)
{
    release_buffers(fk_state(ctx));
    fk_fire_read_complete(ctx);
    fk__tls_end_batch(ctx);
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    (void)writable;
    fk__tls_proceed(ctx);
}

static void on_flush(fk_ctx *ctx)
{
    fk__tls_end_batch(ctx);
    fk_flush(ctx);
}

static void on_close(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);

    conn->closing = true;
    fk__tls_proceed(ctx);
    if (!conn->ready && fk_is_open(ctx)) /* writes are dropped, so a producer has to stop */
        fk_set_full(ctx, true);
}

static size_t held_input(fk_ctx *ctx)
{
    return (size_t)((const struct tls_connection *)fk_state(ctx))->charged_kib * 1024;
}

/* On an open channel, -ENOMEM means that no more input will come, and that its memory is wanted. */
static void on_error(fk_ctx *ctx, int err)
{
    struct tls_connection *conn = fk_state(ctx);

    if (err != -ENOMEM || !fk_is_open(ctx)) {
        fk_fire_error(ctx, err);
        return;
    }
    conn->problem = "memory is short";
    fk__tls_drop_charge(ctx, conn); /* the memory goes at the end of this turn */
    fk_fail(ctx, err);
}

static size_t held_output(fk_ctx *ctx)
{
    const struct tls_connection *conn = fk_state(ctx);

    return fk_buf_len(&conn->batch) + conn->backlog.size;
}

static void on_deadline(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);

    if (!fk_is_open(ctx))
        return;
    if (conn->waits > 0) {
        fk_resume(ctx);
        return;
    }
    conn->problem = "the handshake took too long";
    fk_fail(ctx, -ETIMEDOUT);
}

static void start(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);

    fk_set_deadline(ctx, conn->tls->handshake_timeout);
    if (!conn->tls->is_server)
        fk__tls_shake_hands(ctx, conn);
}

static void on_active(fk_ctx *ctx)
{
    start(ctx);
    fk_fire_active(ctx);
}

static void end_batch(void *ctx)
{
    fk__tls_end_batch(ctx);
}

/* `peer` is NULL for a server. */
static int open_connection(fk_ctx *ctx, const fk_tls *tls, const fk_tls_peer *peer)
{
    struct tls_connection *conn = fk_state(ctx);
    if (!tls || tls->is_server != !peer)
        return -EINVAL;

    conn->tls = fk__tls_hold(tls);
    int err = peer ? fk__tls_open(ctx, conn, peer) : 0;
    if (err) {
        fk_tls_free(conn->tls);
        return err;
    }
    conn->end_of_turn = (fk_task){ .run = end_batch, .arg = ctx };
    conn->told_unwritable = !fk_is_writable(ctx);
    if (fk_is_active(ctx))
        start(ctx);
    return 0;
}

static int on_server_added(fk_ctx *ctx, const void *tls)
{
    return open_connection(ctx, tls, NULL);
}

static int on_client_added(fk_ctx *ctx, const void *cfg)
{
    const fk_tls_peer *peer = cfg;

    return open_connection(ctx, peer ? peer->tls : NULL, peer);
}

static void on_removed(fk_ctx *ctx)
{
    struct tls_connection *conn = fk_state(ctx);

    if (fk__tls_is_holding_output(conn) && fk_is_open(ctx))
        fk_fail(ctx, -ECANCELED);
    fk__tls_end_batch(ctx);
    fk_buf_clear(&conn->batch);
    fk__backlog_clear(&conn->backlog);
    fk__tls_drop_charge(ctx, conn);
    SSL_free(conn->ssl);
    fk_tls_free(conn->tls);
}

static void copy_host(fk_copier *copier, void *config)
{
    fk_tls_peer *peer = config;

    peer->host = fk_copy_text(copier, peer->host);
}

#define HANDLER(...)                                                                               \
    {                                                                                              \
        .name = NAME, .state_size = sizeof(struct tls_connection), __VA_ARGS__,                    \
        .on_removed = on_removed, .on_active = on_active, .on_decode = fk__tls_decode,             \
        .on_read_complete = on_read_complete, .on_input_end = fk__tls_end_input,                   \
        .on_writability = on_writability, .on_write = fk__tls_write, .on_flush = on_flush,         \
        .on_close = on_close, .held_output = held_output, .held_input = held_input,                \
        .on_error = on_error, .on_deadline = on_deadline,                                          \
    }

fk_stage fk_tls_server(const fk_tls *tls)
{
    static const fk_handler server = HANDLER(.on_added = on_server_added);

    return (fk_stage){ .handler = &server, .cfg = tls };
}

fk_stage fk_tls_client(const fk_tls_peer *peer)
{
    static const fk_handler client =
        HANDLER(.on_added = on_client_added, .config_size = sizeof(fk_tls_peer),
                .copy_config = copy_host);

    return (fk_stage){ .handler = &client, .cfg = peer };
}

static const struct tls_connection *find(const fk_ctx *ctx)
{
    fk_ctx *found = fk_pipeline_find(ctx, NAME);

    return found ? fk_state(found) : NULL;
}

int fk_tls_session_of(const fk_ctx *ctx, fk_tls_session *out)
{
    const struct tls_connection *conn = find(ctx);

    if (!conn || !conn->established)
        return conn ? -EAGAIN : -ENOENT;
    *out = fk__tls_describe(conn->ssl);
    return 0;
}

const char *fk_tls_problem(const fk_ctx *ctx)
{
    const struct tls_connection *conn = find(ctx);

    return conn ? conn->problem : NULL;
}
