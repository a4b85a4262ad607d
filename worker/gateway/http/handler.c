/*
 * Implements a session on an HTTP/1.1 connection or an HTTP/2 stream, and turns its requests into
 * jobs and streams. It also gives the codec the gateway's access log label, status counter and
 * error headers.
 */
#include "worker/gateway/http/handler.h"

#include "worker/gateway/core/group.h"
#include "worker/gateway/core/stats.h"
#include "worker/gateway/http/request.h"
#include "worker/gateway/http/sse.h"

#include <fyke/compress.h>
#include <fyke/log.h>
#include <fyke/metrics.h>
#include <fyke/socket.h>
#include <fyke/sse.h>

#include <errno.h>
#include <stdio.h>

/* The session's operations. */

static enum session_state get_state(const struct session *session)
{
    const fk_ctx *ctx = session_context(session);

    if (ctx && fk_is_open(ctx))
        return fk_is_moving(ctx) ? SESSION_MOVING : SESSION_OPEN;
    return ctx && fk_has_moved(ctx) ? SESSION_MOVED : SESSION_CLOSED;
}

static void pause_reading(struct session *session, bool paused)
{
    fk_ctx *ctx = session_context(session);

    if (ctx)
        (paused ? fk_pause : fk_resume)(ctx);
}

static bool is_writable(const struct session *session)
{
    const fk_ctx *ctx = session_context(session);

    return !ctx || fk_is_writable(ctx);
}

static size_t queued_output(const struct session *session)
{
    const fk_ctx *ctx = session_context(session);

    return ctx ? fk_queued_output(ctx) : 0;
}

static void wake_after(struct session *session, fk_time delay)
{
    fk_ctx *ctx = session_context(session);

    if (ctx)
        fk_set_deadline(ctx, delay);
}

static const struct session_ops session_ops = {
    .state = get_state,
    .pause = pause_reading,
    .is_writable = is_writable,
    .queued_output = queued_output,
    .wake_after = wake_after,
};

/* Requests. */

static bool is_within_rate(const struct principal *principal, const struct batch *batch,
                           struct error *error)
{
    if (!principal->limits ||
        limits_spend(principal->limits, batch->kind == BATCH_COMMAND ? 1 : batch->count,
                     fk_loop_now(principal->backend->loop), error))
        return true;
    stats_count_refused(NULL, principal, batch_commands(batch));
    return false;
}

/* An HTTP/1.1 connection needs no such limit: its next request is not read while one is unsent. */
static bool is_within_memory(const struct session *session, const struct principal *principal,
                             const struct batch *batch, struct error *error)
{
    if (!session->member)
        return true;

    const struct http_gateway *gateway = fk_config(session_context(session));
    if (group_has_memory(session->member, fk_buf_len(&batch->entries),
                         gateway->core->worker_memory / 4, error))
        return true;
    stats_count_refused(NULL, principal, batch_commands(batch));
    return false;
}

__attribute__((noinline)) static void log_commands(const struct http_response *response,
                                                   const struct batch *batch)
{
    const fk_ctx *ctx = fk_ref_get(response->client);
    struct command_list list = command_list_of(response->principal, batch_commands(batch));
    char text[RECENT_COMMANDS_SIZE];

    command_list_format(&list, text);
    fk_http_log_field(ctx, response->id, "command", text);
}

static bool start_job(struct session *session, const fk_http_request *request,
                      const struct endpoint *endpoint, struct http_response *response,
                      struct error *error)
{
    const struct principal *principal = response->principal;
    struct batch batch = { 0 };
    bool is_valid = request_read_batch(request, endpoint, &batch, response, error);

    if (is_valid && fk_log_get_options().access)
        log_commands(response, &batch);
    if (is_valid && is_within_memory(session, principal, &batch, error) &&
        is_within_rate(principal, &batch, error) &&
        (job_start(session, principal, &batch, &response->base) || error_no_memory(error)))
        return true;
    fk_buf_clear(&batch.entries);
    return false;
}

static fk_bytes allowed_origin(const struct http_gateway *gateway, const fk_http_request *request)
{
    const fk_bytes *origin = fk_http_find_header(request, FK_LIT("origin"));

    return origin && fk_cors_allows(&gateway->cors, *origin) ? *origin : FK_LIT("");
}

/* With `body_follows` only the head is here, so an unauthenticated body takes no memory. */
static void serve(fk_ctx *ctx, const fk_http_request *request)
{
    const struct http_gateway *gateway = fk_config(ctx);
    struct http_session *session = fk_state(ctx);
    const struct endpoint *endpoint = request_find_endpoint(request);
    struct http_response response = response_for(session->client, request->id);
    bool by_pattern = endpoint->kind == ENDPOINT_PSUBSCRIBE;
    struct error error;

    /* The CORS stage has taken any preflight, so this only asks for the methods. */
    if (gateway->cors.origins.count && fk_equal(request->method, FK_LIT("OPTIONS"))) {
        response_send_options(&response);
        return;
    }
    if (!request_check_head(gateway->core, request, endpoint, &response) || request->body_follows)
        return;
    response_note_client(&response, ctx, request);
    if (endpoint->kind == ENDPOINT_SUBSCRIBE || by_pattern)
        sse_start(&session->base, request, by_pattern, allowed_origin(gateway, request), &response);
    else if (!start_job(&session->base, request, endpoint, &response, &error))
        response_send_error(&response, &error);
}

/* The settings may have changed since the request came. `session` is NULL without a client. */
static int restore(const struct http_gateway *gateway, struct http_session *session, fk_bytes bytes)
{
    fk_saved state = { .rest = bytes };
    struct http_response response = response_for(session ? session->client : (fk_ref){ 0 }, 0);
    struct saved_header header = response_restore(&response, &state);
    const struct principal *principal = gateway_find_principal(gateway->core, header.token);

    response.principal = principal;
    if (header.kind == SAVED_JOB || header.kind == SAVED_JOB_V2 || header.kind == SAVED_JOB_V1) {
        struct saved_job job = { .principal = principal,
                                 .redis_name = header.redis_name,
                                 .kind = response.is_list ? BATCH_PIPELINE : BATCH_COMMAND,
                                 .has_results = response.state != RESPONSE_EMPTY,
                                 .has_history = header.kind == SAVED_JOB,
                                 .rest = state };
        if (session && header.origin.len) /* it comes from a gateway without the CORS stage */
            fk_cors_admit(fk_ref_get(session->client), response.id, header.origin);
        job_restore(session ? &session->base : NULL, job, &response.base);
    } else if (session && (header.kind == SAVED_STREAM || header.kind == SAVED_STREAM_V1)) {
        sse_restore(&session->base, &response, header,
                    fk_cors_allows(&gateway->cors, header.origin), state);
    } else {
        fk_buf_clear(&response.body);
        return -EPROTO;
    }
    return 0;
}

void gateway_take_over(const struct http_gateway *gateway, fk_bytes state)
{
    if (restore(gateway, NULL, state) < 0)
        fk_log(FK_LOG_WARN, "the rest of a pipeline was not sent: another version had saved it");
}

/* The handler. */

static bool compresses_nothing(fk_bytes type)
{
    (void)type;
    return false;
}

/*
 * The pipeline is: codec, compressor, CORS, event stream, this handler. The three in the middle are
 * not among the listener's stages. So each costs nothing while it is not needed, and connections
 * move through a reload that turns one on or off.
 */

/* Like the socket, it has no limit on its output. */
static int add_compressor(fk_ctx *ctx, const struct http_gateway *gateway)
{
    static const fk_http_compressor_options on = { .max_queued = SIZE_MAX };
    static const fk_http_compressor_options off = { .max_queued = SIZE_MAX,
                                                    .compresses = compresses_nothing };

    if (fk_pipeline_find(ctx, "compressor"))
        return 0;
    return fk_pipeline_add_after(ctx, "http", fk_http_compressor(gateway->compress ? &on : &off));
}

static int add_cors(fk_ctx *ctx, const struct http_gateway *gateway)
{
    const char *next = fk_pipeline_find(ctx, "sse") ? "sse" : "gateway";

    if (fk_pipeline_find(ctx, "cors"))
        return 0;
    return fk_pipeline_add_before(ctx, next, fk_cors(&gateway->cors));
}

static int add_configured_stages(fk_ctx *ctx, const struct http_gateway *gateway)
{
    int err = gateway->compress ? add_compressor(ctx, gateway) : 0;

    return !err && gateway->cors.origins.count ? add_cors(ctx, gateway) : err;
}

static int on_added(fk_ctx *ctx, const void *cfg)
{
    const struct http_gateway *gateway = cfg;
    struct http_session *session = fk_state(ctx);

    session->base.ops = &session_ops;
    session->client = fk_ref_of(ctx);

    fk_ctx *connection = fk_connection_context(ctx);
    int err =
        connection == ctx ? 0 : group_join(fk_state(connection), &session->base, fk_loop_of(ctx));
    if (!err)
        err = add_configured_stages(ctx, gateway);
    if (err && session->base.member)
        group_leave(&session->base);
    return err;
}

static void on_removed(fk_ctx *ctx)
{
    struct session *session = fk_state(ctx);

    if (session->member)
        group_leave(session);
    session_close(session, fk_has_moved(ctx));
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    serve(ctx, FK_AS(fk_http_request, msg));
}

/* The stage of an event stream closes as soon as this handler has heard of a hang-up or a drain. */
static void wake_to_end(fk_ctx *ctx)
{
    if (fk_pipeline_find(ctx, "sse"))
        session_wake_now(fk_state(ctx));
    else
        session_wake(fk_state(ctx));
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *head = FK_AS(fk_http_request, event);
    struct session *session = fk_state(ctx);

    if (head) {
        serve(ctx, head);
    } else if (FK_AS(fk_hangup, event)) {
        session->hung_up = true;
        wake_to_end(ctx);
    }
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    struct session *session = fk_state(ctx);

    if (writable)
        session_wake(session);
    if (writable && session->member)
        group_wake(session->member);
}

static void on_drain(fk_ctx *ctx)
{
    struct session *session = fk_state(ctx);

    session->draining = true;
    wake_to_end(ctx);
}

static void on_deadline(fk_ctx *ctx)
{
    session_wake(fk_state(ctx));
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    struct session *session = fk_state(ctx);

    return session->member ? group_save(session, state) : session_save(session, state);
}

/* The old worker may have had any of the three stages. Those with no saved state are removed. */
static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    (void)state;
    int err = add_compressor(ctx, fk_config(ctx));

    if (!err)
        err = add_cors(ctx, fk_config(ctx));
    return err ? err : fk_pipeline_add_before(ctx, "gateway", fk_sse(NULL));
}

static int on_restored(fk_ctx *ctx, fk_bytes state)
{
    const struct http_gateway *gateway = fk_config(ctx);
    struct http_session *session = fk_state(ctx);
    int err = add_configured_stages(ctx, gateway);

    session->base.hung_up = fk_peer_has_hung_up(ctx);
    return !err && state.len ? restore(gateway, session, state) : err;
}

const fk_handler gateway_handler = {
    .name = "gateway",
    .state_size = sizeof(struct http_session),
    .on_added = on_added,
    .on_removed = on_removed,
    .on_read = on_read,
    .on_event = on_event,
    .on_writability = on_writability,
    .on_drain = on_drain,
    .on_deadline = on_deadline,
    .on_save = on_save,
    .on_restore = on_restore,
    .on_restored = on_restored,
    .state_version = SAVED_VERSION,
    .oldest_state_version = 1,
};

/* The codec's options. */

/* Each status that the gateway or the codec sends, the usual ones first. */
static const int statuses[] = { 200, 400, 401, 403, 429, 503, 504, 204, 405,
                                408, 413, 414, 415, 417, 431, 500, 501, 505 };
enum { STATUS_COUNT = sizeof statuses / sizeof *statuses };

static fk_metric responses[STATUS_COUNT];

/* The gateway, for log_target(): the codec gives it no argument. */
static const struct http_gateway *configured;

static void count_response(int status)
{
    if (sse_refusal_status)
        status = sse_refusal_status;
    for (size_t i = 0; i < STATUS_COUNT; i++) {
        if (statuses[i] == status) {
            fk_counter_add(&responses[i], 1);
            return;
        }
    }
}

/*
 * A path holds keys and values, and a query may hold a token. So the log shows only the endpoint,
 * or a command's name as Redis lists it, and never the client's own text.
 */
static fk_bytes log_target(const fk_http_request *request)
{
    const char *name = request_find_endpoint(request)->name;
    struct frame frame = { .count = 1 };
    fk_bytes rest = request->path;

    if (name)
        return fk_text(name);
    fk_split(&rest, '/', &frame.name);
    fk_split(&rest, '/', &frame.name);
    for (size_t i = 0; i < configured->core->principal_count; i++) {
        struct command_table *table = configured->core->principals[i].backend->table;
        const struct command *command = table ? command_table_find(table, &frame) : NULL;
        if (command)
            return fk_text(command->name);
    }
    return FK_LIT("");
}

/* Gives the codec's own error responses the headers that the gateway's have. */
static size_t put_error_headers(fk_ctx *codec, const fk_http_request *request, int status,
                                fk_http_header *out)
{
    out[0] = (fk_http_header){ FK_LIT("Cache-Control"), FK_LIT("no-store") };
    return 1 + fk_cors_error_headers(codec, request, status, out + 1);
}

int gateway_configure_http(struct http_gateway *gateway)
{
    static char labels[STATUS_COUNT][sizeof "-2147483648"];
    fk_http_options *options = &gateway->codec;

    if (!request_init_routes()) {
        fk_log(FK_LOG_ERROR, "there is no memory for the routes");
        return -ENOMEM;
    }
    gateway->cors.methods = METHODS;
    gateway->cors.expose = "Upstash-Sync-Token, Retry-After";
    gateway->cors.refusal = "fyke was not started with --cors for this origin";

    configured = gateway;
    options->log_target = log_target;
    options->on_status = count_response;
    options->answer_timeout = FK_NEVER; /* each command has a deadline, however long the job is */
    options->error_headers = put_error_headers;
    options->error_fields = gateway->cors.origins.count ? fk_cors_error_fields : NULL;

    for (size_t i = 0; i < STATUS_COUNT; i++) {
        snprintf(labels[i], sizeof labels[i], "%d", statuses[i]);
        responses[i] = (fk_metric){ .name = "fyke_gateway_requests_total",
                                    .help = "Requests that were answered, by HTTP status.",
                                    .label = "code",
                                    .value = labels[i] };
    }
    return fk_metrics_register(responses, STATUS_COUNT);
}
