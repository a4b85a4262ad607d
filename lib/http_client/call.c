/*
 * The HTTP client's calls: sending each on a connection from the pool, and retrying it.
 *
 * A call has one connection at a time. It keeps what it is given for as long as it may have to send
 * that: until it is connected, and then only while a retry would be safe.
 *
 * A connection that fails records why and aborts. Its call is retried or ended by on_removed, at
 * the end of the turn. So no callback runs inside a function that the user has called, and a call
 * can point to its connection, which is never freed before that.
 */
#include "lib/http_client/pool.h"

#include <fyke/log.h>
#include <fyke/socket.h>

#include <errno.h>
#include <stdio.h>
#include <sys/param.h>

#define DOWN_TIME FK_SECONDS(10)

/* A kept connection that is dead shows it within this time, so a move waits that long for it. */
#define RETRY_WINDOW FK_SECONDS(1)

enum {
    CALL_STATE_VERSION = 1,
    MAX_KEPT = 64 * 1024, /* bytes of a streamed body, for a retry or before back-pressure */
};

/*
 * WAITING -> CONNECTING <-> SENT -> TUNNEL, where the first two may be skipped.
 * SENT -> ENDING -> CANCELLED, during the callback for the response's last message.
 */
enum call_state {
    CALL_WAITING, /* for its turn, past `max_calls` */
    CALL_CONNECTING,
    CALL_SENT, /* as far as it has been written */
    CALL_TUNNEL,
    CALL_ENDING,
    CALL_CANCELLED,
};

struct kept {
    struct kept *next;
    fk_msg msg;
};

struct fk_http_call {
    TAILQ_ENTRY(fk_http_call) link;
    fk_http_client *client;
    const fk_http_call_handler *handler;
    void *arg;
    enum call_state state;
    uint32_t id;
    fk_time since; /* when it began to wait, or was sent */

    struct connection *connection; /* or NULL */
    struct http_server *server;    /* the latest that it was given to, or NULL */
    uint64_t unreachable;          /* a bit for each server that has failed it */

    struct kept *first, *last; /* the request and its chunks so far, or NULL */
    size_t kept_size;          /* of the chunks */

    bool is_idempotent;
    bool is_retry; /* it has been sent before, so it may have run */
    bool is_paused;
    bool awaits_continue; /* it has Expect, so its body may wait for the server's 100 */
    bool is_incomplete;   /* there was no memory to keep a chunk */
    bool has_moved;       /* so `server` is its own, and the connection is not pooled */
    bool request_ended;
    bool tunnel_input_ended;
};

static const fk_handler connection_handler;

static fk_time now(const fk_http_client *client)
{
    return fk_loop_now(client->loop);
}

static void restart_timeout(const fk_http_call *call)
{
    fk_set_deadline(call->connection->ctx, call->client->options.timeout);
}

/* What a call keeps. */

static bool keep(fk_http_call *call, fk_msg lent)
{
    struct kept *kept = fk_alloc(sizeof *kept);

    if (!kept || fk_msg_keep(&kept->msg, lent) < 0) {
        fk_free(kept);
        return false;
    }
    kept->next = NULL;
    *(call->first ? &call->last->next : &call->first) = kept;
    call->last = kept;
    return true;
}

static void drop_kept(fk_http_call *call)
{
    while (call->first) {
        struct kept *kept = call->first;
        call->first = kept->next;
        fk_msg_drop(&kept->msg);
        fk_free(kept);
    }
}

/* RFC 9110, 9.2.2. */
static bool is_idempotent(fk_bytes method)
{
    static const fk_bytes methods[] = {
        FK_LIT_INIT("GET"),    FK_LIT_INIT(""),        FK_LIT_INIT("HEAD"),  FK_LIT_INIT("PUT"),
        FK_LIT_INIT("DELETE"), FK_LIT_INIT("OPTIONS"), FK_LIT_INIT("TRACE"),
    };

    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++)
        if (fk_equal(method, methods[i]))
            return true;
    return false;
}

/* A call's connection. */

static void fail_connection(struct connection *connection, int err, const char *cause)
{
    if (!connection->err) {
        connection->err = err;
        connection->cause = cause;
    }
    fk__http_pool_remove(connection);
    fk_abort(connection->ctx);
}

static void attach(fk_http_call *call, struct connection *connection)
{
    call->connection = connection;
    connection->call = call;
}

static struct connection *detach(fk_http_call *call)
{
    struct connection *connection = call->connection;

    call->connection = NULL;
    connection->call = NULL;
    fk_resume(connection->ctx);
    return connection;
}

/* After a complete response. A server that answered early may still be reading the request. */
static void release_connection(fk_http_call *call)
{
    struct connection *connection = detach(call);
    fk_ctx *ctx = connection->ctx;

    if (call->has_moved || !fk_http_client_codec_status_of(ctx).is_ready ||
        fk_queued_output(ctx) > 0)
        fk_close(ctx);
    else
        fk__http_pool_put(call->client, call->server, connection);
}

/* Connects to the call's server, or with `saved`, takes over a connection that has moved here. */
static int open_connection(fk_http_call *call, fk_saved *saved)
{
    struct connection *connection;
    int err = fk__http_pool_connect(&connection, call->client, &call->server->url,
                                    &connection_handler, saved);

    if (!err)
        attach(call, connection);
    return err;
}

/* Sending. */

static void write_request(const fk_http_call *call, fk_http_request request)
{
    fk_buf target = { 0 };

    if (fk__http_leaves_prefix(request.path, &call->server->url))
        fail_connection(call->connection, -EINVAL, "the path has a .. segment");
    else if (fk__http_prefix_target(&request, &call->server->url, &target))
        fk_write(call->connection->ctx, FK_MSG(fk_http_request, &request));
    else
        fail_connection(call->connection, -ENOMEM, NULL);
    fk_buf_clear(&target);
}

static void send_kept(fk_http_call *call)
{
    struct connection *connection = call->connection;

    if (call->is_incomplete) {
        call->state = CALL_SENT;
        fail_connection(connection, -ENOMEM, NULL);
        return;
    }
    write_request(call, *FK_AS(fk_http_request, call->first->msg));
    for (const struct kept *chunk = call->first->next; chunk; chunk = chunk->next)
        fk_write(connection->ctx, chunk->msg);
    if (!call->is_idempotent || call->is_retry || !connection->is_reused)
        drop_kept(call);

    call->state = CALL_SENT;
    call->since = now(call->client);
    restart_timeout(call);
    if (call->is_paused)
        fk_pause(connection->ctx);
}

/* Gives the call an `idle` connection, or with NULL, a new one. Returns 0 or -errno. */
static int dispatch(fk_http_call *call, struct connection *idle)
{
    call->state = CALL_CONNECTING;
    if (!idle)
        return open_connection(call, NULL);
    attach(call, idle);
    send_kept(call);
    return 0;
}

/* A call's life. */

static bool has_room(const fk_http_client *client)
{
    return client->active_count < client->options.max_calls;
}

static void schedule_waiting(fk_http_client *client)
{
    const fk_http_call *first = TAILQ_FIRST(&client->waiting);

    if (first)
        fk_timer_start(client->loop, &client->waiting_timer,
                       has_room(client) ? 0
                                        : client->options.timeout - (now(client) - first->since));
}

static void activate(fk_http_call *call)
{
    TAILQ_INSERT_TAIL(&call->client->active, call, link);
    call->client->active_count++;
}

/* Takes the call out of its client. */
static void retire(fk_http_call *call)
{
    fk_http_client *client = call->client;
    bool is_waiting = call->state == CALL_WAITING;

    if (call->connection) {
        bool is_complete = call->request_ended && call->tunnel_input_ended;
        (is_complete ? fk_close : fk_abort)(detach(call)->ctx);
    }
    drop_kept(call);
    if (call->has_moved)
        fk_free(call->server);
    TAILQ_REMOVE(is_waiting ? &client->waiting : &client->active, call, link);
    client->active_count -= !is_waiting;
    call->state = CALL_ENDING;
    schedule_waiting(client);
}

static void end_call(fk_http_call *call, int err)
{
    if (call->state != CALL_CANCELLED)
        call->handler->on_end(call->arg, err);
    fk_free(call);
}

void fk__http_set_problem(const fk_http_call *call, int err, const char *cause)
{
    snprintf(call->client->problem, sizeof call->client->problem, "%s%s%s",
             call->server ? call->server->url.address : "", call->server ? ": " : "",
             cause ? cause : strerror(-err));
}

static void fail_call(fk_http_call *call, int err, const char *cause)
{
    fk__http_set_problem(call, err, cause);
    retire(call);
    end_call(call, err);
}

static void report_writable(const fk_http_call *call)
{
    if (call->handler->on_writable && !call->request_ended && fk_http_call_is_writable(call))
        call->handler->on_writable(call->arg);
}

/* dispatch(), from the loop. */
static void dispatch_later(fk_http_call *call, struct connection *idle)
{
    if (dispatch(call, idle) < 0)
        fail_call(call, -ENOMEM, NULL);
    else if (idle)
        report_writable(call);
}

/* One call in each run, because its callback may close the client. */
static void run_waiting(void *arg)
{
    fk_http_client *client = arg;
    fk_http_call *call = TAILQ_FIRST(&client->waiting);

    if (!call)
        return;
    if (!has_room(client)) {
        if (now(client) - call->since < client->options.timeout)
            schedule_waiting(client); /* a call that has moved here took the room */
        else
            fail_call(call, -ETIMEDOUT, "too many calls are under way");
        return;
    }
    TAILQ_REMOVE(&client->waiting, call, link);
    activate(call);
    schedule_waiting(client);
    call->server = fk__http_pool_choose_server(client, 0);
    dispatch_later(call, fk__http_pool_take(call->server));
}

void fk__http_calls_init(fk_http_client *client)
{
    client->waiting_timer = (fk_timer){ .run = run_waiting, .arg = client };
    TAILQ_INIT(&client->active);
    TAILQ_INIT(&client->waiting);
}

void fk__http_calls_cancel(fk_http_client *client)
{
    for (fk_http_call *call;
         (call = TAILQ_FIRST(&client->active)) || (call = TAILQ_FIRST(&client->waiting));)
        fail_call(call, -ECANCELED, "the client was closed");
    fk_timer_cancel(client->loop, &client->waiting_timer);
}

static fk_http_call *new_call(fk_http_client *client, const fk_http_call_handler *handler,
                              void *arg)
{
    fk_http_call *call = fk_alloc(sizeof *call);

    if (call)
        *call = (fk_http_call){
            .client = client, .handler = handler, .arg = arg, .since = now(client)
        };
    return call;
}

int fk_http_call_start(fk_http_call **out, fk_http_client *client, const fk_http_request *request,
                       const fk_http_call_handler *handler, void *arg)
{
    if (client->is_closed)
        return -ECANCELED;
    fk_http_call *call = new_call(client, handler, arg);
    if (!call || !keep(call, FK_MSG(fk_http_request, request))) {
        fk_free(call);
        return -ENOMEM;
    }
    call->id = request->id;
    call->is_idempotent = is_idempotent(request->method);
    call->request_ended = !request->body_follows;
    call->awaits_continue = request->body_follows && fk_http_find_header(request, FK_LIT("expect"));

    if (has_room(client) && TAILQ_EMPTY(&client->waiting)) {
        activate(call);
        call->server = fk__http_pool_choose_server(client, 0);
        if (dispatch(call, fk__http_pool_take(call->server)) < 0) {
            fk_http_call_cancel(call);
            return -ENOMEM;
        }
    } else {
        TAILQ_INSERT_TAIL(&client->waiting, call, link);
        schedule_waiting(client);
    }
    *out = call;
    return 0;
}

static void close_if_tunnel_ended(const fk_http_call *call)
{
    if (call->request_ended && call->tunnel_input_ended)
        fk_close(call->connection->ctx);
}

static void write_to_tunnel(const fk_http_call *call, const fk_http_chunk *chunk)
{
    fk_write_bytes(call->connection->ctx, chunk->data);
    if (chunk->file)
        fk_write(call->connection->ctx, FK_MSG(fk_file_region, chunk->file));
    if (chunk->last)
        fk_end_output(call->connection->ctx);
    close_if_tunnel_ended(call);
}

void fk_http_call_write(fk_http_call *call, const fk_http_chunk *chunk)
{
    if (call->request_ended || call->state >= CALL_ENDING)
        return;
    call->request_ended = chunk->last;
    call->awaits_continue = false;
    call->kept_size += chunk->data.len + (chunk->file ? chunk->file->len : 0);

    if (call->state == CALL_TUNNEL) {
        write_to_tunnel(call, chunk);
    } else if (call->state == CALL_SENT) {
        if (call->first &&
            (call->kept_size > MAX_KEPT || !keep(call, FK_MSG(fk_http_chunk, chunk))))
            drop_kept(call);
        restart_timeout(call);
        fk_write(call->connection->ctx, FK_MSG(fk_http_chunk, chunk));
    } else if (!keep(call, FK_MSG(fk_http_chunk, chunk))) {
        call->is_incomplete = true;
    }
}

bool fk_http_call_is_writable(const fk_http_call *call)
{
    if (call->state < CALL_SENT)
        return call->kept_size <= MAX_KEPT;
    return call->connection && fk_is_writable(call->connection->ctx);
}

/* A TLS handshake needs its input, so a pause takes effect when the request is sent. */
void fk_http_call_pause(fk_http_call *call)
{
    call->is_paused = true;
    if (call->connection && call->state != CALL_CONNECTING)
        fk_pause(call->connection->ctx);
}

void fk_http_call_resume(fk_http_call *call)
{
    if (call->is_paused && call->connection && call->state != CALL_CONNECTING) {
        fk_resume(call->connection->ctx);
        restart_timeout(call);
    }
    call->is_paused = false;
}

void fk_http_call_cancel(fk_http_call *call)
{
    if (call->state >= CALL_ENDING) {
        call->state = CALL_CANCELLED;
        return;
    }
    retire(call);
    fk_free(call);
}

/* A connection's handler. */

static int on_added(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    ((struct connection *)fk_state(ctx))->ctx = ctx;
    return 0;
}

static fk_http_call *call_of(fk_ctx *ctx)
{
    return ((struct connection *)fk_state(ctx))->call;
}

static void on_connected(fk_http_call *call)
{
    call->server->down_until = 0;
    send_kept(call);
    report_writable(call);
}

static void on_active(fk_ctx *ctx)
{
    fk_http_call *call = call_of(ctx);

    if (call && *call->server->url.tls_host)
        fk_set_deadline(ctx, call->client->options.connect_timeout);
    else if (call)
        on_connected(call);
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    if (FK_AS(fk_tls_session, event) && call_of(ctx))
        on_connected(call_of(ctx));
}

static void deliver(const fk_http_call *call, fk_msg msg)
{
    if (msg.type == &fk_http_response_type)
        call->handler->on_response(call->arg, msg.body);
    else
        call->handler->on_chunk(call->arg, msg.body);
}

static void deliver_from_tunnel(const fk_http_call *call, fk_bytes data, bool last)
{
    call->handler->on_chunk(call->arg,
                            &(fk_http_chunk){ .id = call->id, .data = data, .last = last });
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    fk_http_call *call = call_of(ctx);
    if (!call)
        return;
    if (msg.type == &fk_bytes_type) {
        deliver_from_tunnel(call, *FK_AS(fk_bytes, msg), false);
        return;
    }

    const fk_http_response *response = FK_AS(fk_http_response, msg);
    if (response ? response->status >= 200 && !response->body_follows
                 : FK_AS(fk_http_chunk, msg)->last) {
        release_connection(call);
        retire(call);
        deliver(call, msg);
        end_call(call, 0);
        return;
    }
    if (response && response->status == 101) {
        call->state = CALL_TUNNEL;
        call->request_ended = false;
    }
    if (response && (response->status == 100 || response->status >= 200))
        call->awaits_continue = false;
    drop_kept(call);
    restart_timeout(call);
    deliver(call, msg);
}

static void on_read_complete(fk_ctx *ctx)
{
    ((struct connection *)fk_state(ctx))->may_have_input = false;
}

/* The codec has made an error of any end that comes during an exchange. */
static void on_input_end(fk_ctx *ctx)
{
    fk_http_call *call = call_of(ctx);

    if (!call) {
        fk__http_pool_close_idle(fk_state(ctx));
    } else if (call->state == CALL_TUNNEL) {
        call->tunnel_input_ended = true;
        close_if_tunnel_ended(call);
        deliver_from_tunnel(call, FK_LIT(""), true);
    } else {
        fail_connection(fk_state(ctx), -ECONNRESET, "the server closed the connection");
    }
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    fk_http_call *call = call_of(ctx);

    if (writable && call && call->state != CALL_CONNECTING) {
        restart_timeout(call);
        report_writable(call);
    }
}

static void on_error(fk_ctx *ctx, int err)
{
    fk_http_client_codec_status status = fk_http_client_codec_status_of(ctx);
    const char *cause = status.problem;

    if (!cause) {
        cause = fk_tls_problem(ctx) ? fk_tls_problem(ctx) : strerrordesc_np(-err);
        err = err == -ENOBUFS ? -ENOMEM : err;
        err = err == -ETIMEDOUT || err == -ENOMEM ? err : -ECONNRESET;
    }
    if (call_of(ctx) && call_of(ctx)->state == CALL_SENT && !status.is_unanswered)
        drop_kept(call_of(ctx));
    fail_connection(fk_state(ctx), err, cause);
}

static bool waits_for_server(const fk_http_call *call)
{
    return call->state == CALL_SENT && !call->is_paused &&
           (call->request_ended || call->awaits_continue);
}

/* While output is queued, the socket's write timeout applies instead. */
static void on_deadline(fk_ctx *ctx)
{
    struct connection *connection = fk_state(ctx);
    const fk_http_call *call = connection->call;

    if (!call)
        fk__http_pool_close_idle(connection);
    else if (call->state == CALL_CONNECTING)
        fail_connection(connection, -ETIMEDOUT, "the TLS handshake took too long");
    else if (!waits_for_server(call))
        return;
    else if (fk_queued_output(ctx) > 0)
        restart_timeout(call);
    else
        fail_connection(connection, -ETIMEDOUT, "the server took too long to answer");
}

static void try_next_server(fk_http_call *call, int err, const char *cause)
{
    fk_http_client *client = call->client;

    call->server->down_until = now(client) + DOWN_TIME;
    call->unreachable |= UINT64_C(1) << (call->server - client->servers);

    struct http_server *next = fk__http_pool_choose_server(client, call->unreachable);
    if (!next) {
        fail_call(call, err == -ECONNRESET && !call->is_retry ? -ENOTCONN : err, cause);
        return;
    }
    fk_log(FK_LOG_WARN, "http client: passing over %s: %s", call->server->url.address, cause);
    call->server = next;
    dispatch_later(call, fk__http_pool_take(next));
}

static void on_removed(fk_ctx *ctx)
{
    struct connection *connection = fk_state(ctx);
    fk_http_call *call = connection->call;

    fk__http_pool_remove(connection);
    if (!call)
        return;
    detach(call);
    if (!connection->err && call->request_ended && call->tunnel_input_ended) {
        retire(call);
        end_call(call, 0);
    } else if (!connection->err) { /* it has moved, or the loop is shutting down */
        fail_call(call, -ECANCELED, NULL);
    } else if (call->state == CALL_CONNECTING) {
        try_next_server(call, connection->err, connection->cause);
    } else if (call->first && connection->err == -ECONNRESET) {
        call->is_retry = true;
        dispatch_later(call, NULL); /* the other kept connections may be as dead */
    } else {
        fail_call(call, connection->err, connection->cause);
    }
}

static const fk_handler connection_handler = {
    .name = "http call",
    .state_size = sizeof(struct connection),
    .on_added = on_added,
    .on_removed = on_removed,
    .on_active = on_active,
    .on_read = on_read,
    .on_read_complete = on_read_complete,
    .on_input_end = on_input_end,
    .on_event = on_event,
    .on_writability = on_writability,
    .on_error = on_error,
    .on_deadline = on_deadline,
    .on_save = fk_save_nothing,
};

/* Moving. The new worker may have other URLs, so a call brings its server's names along. */

int fk_http_call_save(const fk_http_call *call, fk_buf *state)
{
    if ((call->state != CALL_SENT && call->state != CALL_TUNNEL) ||
        (call->first && now(call->client) - call->since < RETRY_WINDOW))
        return -EAGAIN;

    fk_save_number(state, CALL_STATE_VERSION);
    fk_save_number(state, call->id);
    fk_save_number(state, call->state == CALL_TUNNEL);
    fk_save_number(state, call->request_ended);
    fk_save_number(state, call->tunnel_input_ended);
    fk_save_bytes(state, fk_text(call->server->url.address));
    fk_save_bytes(state, fk_text(call->server->url.tls_host));
    return fk_save_channel(state, fk_ref_of(call->connection->ctx));
}

static void restore_text(fk_saved *saved, char *out, size_t size)
{
    fk_bytes text = fk_restore_bytes(saved);

    snprintf(out, size, "%.*s", (int)MIN(text.len, size), text.ptr);
}

static int restore(fk_http_call *call, fk_saved *saved)
{
    call->id = (uint32_t)fk_restore_number(saved);
    call->state = fk_restore_number(saved) ? CALL_TUNNEL : CALL_SENT;
    call->request_ended = fk_restore_number(saved);
    call->tunnel_input_ended = fk_restore_number(saved);
    call->has_moved = true;
    call->server = fk_alloc(sizeof *call->server);
    if (!call->server)
        return -ENOMEM;

    fk_http_url *url = memset(&call->server->url, 0, sizeof *url);
    restore_text(saved, url->address, sizeof url->address);
    restore_text(saved, url->tls_host, sizeof url->tls_host);
    int err = *url->tls_host ? fk__http_pool_need_tls(call->client) : 0;
    if (!err)
        err = open_connection(call, saved);
    if (!err)
        restart_timeout(call);
    return err;
}

int fk_http_call_restore(fk_http_call **out, fk_http_client *client, fk_saved *saved,
                         const fk_http_call_handler *handler, void *arg)
{
    if (fk_restore_number(saved) != CALL_STATE_VERSION)
        return -EPROTO;
    fk_http_call *call = new_call(client, handler, arg);
    if (!call)
        return -ENOMEM;

    activate(call);
    int err = restore(call, saved);
    if (err)
        fk_http_call_cancel(call);
    else
        *out = call;
    return err;
}
