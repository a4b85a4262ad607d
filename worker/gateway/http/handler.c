#include "worker/gateway/http/handler.h"

#include "worker/gateway/core/job.h"
#include "worker/gateway/core/session.h"
#include "worker/gateway/core/stream.h"
#include "worker/gateway/http/cors.h"
#include "worker/gateway/http/saved.h"
#include "worker/gateway/http/subscribe.h"

#include <fyke/log.h>
#include <fyke/socket.h>

#include <errno.h>

static bool is_method(const fk_http_request *request, const char *method)
{
    return fk_equal(request->method, fk_text(method));
}

static bool has_known_method(const fk_http_request *request)
{
    return is_method(request, "GET") || is_method(request, "POST") || is_method(request, "PUT") ||
           is_method(request, "HEAD");
}

static void send_refusal(struct answer *answer, const struct error *why)
{
    answer_refuse(answer, why);
    answer_finish(answer);
}

/* Judges a request by its head. Returns NULL if it has been answered. */
static const struct principal *receive(fk_ctx *ctx, const fk_http_request *request,
                                       struct answer *answer)
{
    const struct gateway *gateway = fk_config(ctx);
    const char *origin = cors_find(gateway->origins, request);
    const struct principal *principal = NULL;
    struct error why;

    *answer = (struct answer){ .client = fk_ref_of(ctx), .id = request->id, .origin = origin };
    if (has_known_method(request)) {
        principal = principal_find(gateway->principals, gateway->principal_count, request, &why);
    } else if (gateway->origins.count == 0 || !is_method(request, "OPTIONS")) {
        error_set(&why, ERROR_BAD_METHOD, "the method must be GET, HEAD, POST or PUT");
    } else if (!cors_admits(origin)) {
        error_set(&why, ERROR_FORBIDDEN, "fyke was not started with --cors for this origin");
    } else {
        cors_answer_preflight(ctx, request, origin);
        return NULL;
    }
    if (principal && (request->body.len || request->body_follows) &&
        !order_accepts_body(request, &why))
        principal = NULL;
    if (!principal)
        send_refusal(answer, &why);
    return principal;
}

static bool start_job(const struct principal *principal, struct answer *answer,
                      const fk_http_request *request, struct error *why)
{
    struct order order = { 0 };

    if (order_read(&order, answer, request, why)) {
        if (job_start(principal, &order, answer))
            return true;
        error_no_memory(why);
    }
    fk_buf_clear(&order.entries);
    return false;
}

static void on_request(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    struct answer answer;
    const struct principal *principal = receive(ctx, request, &answer);
    struct error why;

    if (!principal)
        return;
    if (interest_is_declared(request) ? !stream_start(principal, &answer, request, &why)
                                      : !start_job(principal, &answer, request, &why))
        send_refusal(&answer, &why);
}

static void wake_holder(fk_ctx *ctx)
{
    session_wake(fk_state(ctx), fk_loop_of(ctx));
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *head = FK_AS(fk_http_request, event);
    struct session *session = fk_state(ctx);

    /* A stranger's body is refused before it takes any memory. */
    if (head)
        receive(ctx, head, &(struct answer){ 0 });
    if (FK_AS(fk_hangup, event)) {
        session->hung_up = true;
        wake_holder(ctx);
    }
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    if (writable)
        wake_holder(ctx);
}

static void on_drain(fk_ctx *ctx)
{
    struct session *session = fk_state(ctx);

    session->draining = true;
    wake_holder(ctx);
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct session *session = fk_state(ctx);

    if (session->in_flight > 0)
        return -EAGAIN;
    return session->holder ? session->holder->save(session->holder->wake.arg, state) : 0;
}

/* The configuration may have changed since the request came. */
static int restore(const struct gateway *gateway, fk_ref client, fk_bytes saved)
{
    fk_saved state = { .rest = saved };
    struct answer answer = { .client = client };
    struct saved_head head = saved_take_head(&state, &answer);
    const struct principal *principal =
        principal_match(gateway->principals, gateway->principal_count, head.token);

    answer.origin = cors_match(gateway->origins, head.origin);
    if (head.kind == SAVED_JOB) {
        job_restore(principal, &answer, state);
    } else if (head.kind == SAVED_STREAM) {
        stream_restore(principal, &answer, state);
    } else {
        fk_buf_clear(&answer.body);
        return -EPROTO;
    }
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes saved)
{
    struct session *session = fk_state(ctx);

    session->hung_up = fk_peer_has_hung_up(ctx);
    return saved.len ? restore(fk_config(ctx), fk_ref_of(ctx), saved) : 0;
}

void gateway_take_over(const struct gateway *gateway, fk_bytes state)
{
    if (restore(gateway, (fk_ref){ 0 }, state) < 0)
        fk_log(FK_LOG_WARN, "the rest of a pipeline was not sent: another version had saved it");
}

static void on_removed(fk_ctx *ctx)
{
    struct session *session = fk_state(ctx);

    if (session->holder)
        session->holder->has_moved = fk_has_moved(ctx);
    wake_holder(ctx);
}

static size_t put_refusal_headers(fk_ctx *codec, const fk_http_request *request, int status,
                                  fk_http_header *out)
{
    const fk_ctx *ctx = fk_pipeline_find(codec, gateway_handler.name);
    const struct gateway *gateway = ctx ? fk_config(ctx) : NULL;

    (void)status;
    out[0] = (fk_http_header){ FK_LIT("Cache-Control"), FK_LIT("no-store") };
    return 1 + (gateway ? cors_put_headers(out + 1, cors_find(gateway->origins, request)) : 0);
}

void gateway_configure_http(const struct gateway *gateway, fk_http_options *options)
{
    static const char *const origin[] = { "origin", NULL };

    options->answer_timeout = FK_NEVER; /* each command has a deadline, however long the job */
    options->refusal_headers = put_refusal_headers;
    options->refusal_fields = gateway->origins.count ? origin : NULL;
}

const fk_handler gateway_handler = {
    .name = "gateway",
    .state_size = sizeof(struct session),
    .on_removed = on_removed,
    .on_read = on_request,
    .on_event = on_event,
    .on_writability = on_writability,
    .on_drain = on_drain,
    .on_deadline = wake_holder,
    .state_version = SAVED_VERSION,
    .on_save = on_save,
    .on_restore = on_restore,
};
