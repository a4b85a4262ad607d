#include "worker/gateway/handler.h"

#include "worker/gateway/client/lane.h"
#include "worker/gateway/job/job.h"
#include "worker/gateway/protocol/cors.h"
#include "worker/gateway/protocol/interest.h"
#include "worker/gateway/protocol/saved.h"
#include "worker/gateway/stream.h"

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

static void send_refusal(struct answer *answer, const struct refusal *why)
{
    answer_refuse(answer, why);
    answer_finish(answer);
}

/* Judges a request by its head. Returns NULL if it has been answered. */
static const struct grant *receive(fk_ctx *ctx, const fk_http_request *request,
                                   struct answer *answer)
{
    const struct gateway *gateway = fk_config(ctx);
    const char *origin = cors_find(gateway->origins, request);
    const struct grant *grant = NULL;
    struct refusal why;

    *answer = (struct answer){ .client = fk_ref_of(ctx), .id = request->id, .origin = origin };
    if (has_known_method(request)) {
        grant = grant_find(gateway->grants, gateway->grant_count, request, &why);
    } else if (gateway->origins.count == 0 || !is_method(request, "OPTIONS")) {
        refuse(&why, 405, "the method must be GET, HEAD, POST or PUT");
    } else if (!cors_admits(origin)) {
        refuse(&why, 403, "fyke was not started with --cors for this origin");
    } else {
        cors_answer_preflight(ctx, request, origin);
        return NULL;
    }
    if (grant && (request->body.len || request->body_follows) && !order_accepts_body(request, &why))
        grant = NULL;
    if (!grant)
        send_refusal(answer, &why);
    return grant;
}

static bool start_job(const struct grant *grant, struct answer *answer,
                      const fk_http_request *request, struct refusal *why)
{
    struct order order = { 0 };

    if (order_read(&order, answer, request, why)) {
        if (job_start(grant, &order, answer))
            return true;
        refuse_for_memory(why);
    }
    fk_buf_clear(&order.entries);
    return false;
}

static void on_request(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    struct answer answer;
    const struct grant *grant = receive(ctx, request, &answer);
    struct refusal why;

    if (!grant)
        return;
    if (interest_is_declared(request) ? !stream_start(grant, &answer, request, &why)
                                      : !start_job(grant, &answer, request, &why))
        send_refusal(&answer, &why);
}

static void wake_holder(fk_ctx *ctx)
{
    lane_wake(fk_state(ctx), fk_loop_of(ctx));
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *head = FK_AS(fk_http_request, event);
    struct lane *lane = fk_state(ctx);

    /* A stranger's body is refused before it takes any memory. */
    if (head)
        receive(ctx, head, &(struct answer){ 0 });
    if (FK_AS(fk_hangup, event)) {
        lane->hung_up = true;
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
    struct lane *lane = fk_state(ctx);

    lane->draining = true;
    wake_holder(ctx);
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct lane *lane = fk_state(ctx);

    if (lane->in_flight > 0)
        return -EAGAIN;
    return lane->holder ? lane->holder->save(lane->holder->wake.arg, state) : 0;
}

/* The configuration may have changed since the request came. */
static int restore(const struct gateway *gateway, fk_ref client, fk_bytes saved)
{
    fk_saved state = { .rest = saved };
    struct answer answer = { .client = client };
    struct saved_head head = saved_take_head(&state, &answer);
    const struct grant *grant = grant_match(gateway->grants, gateway->grant_count, head.token);

    answer.origin = cors_match(gateway->origins, head.origin);
    if (head.kind == SAVED_JOB) {
        job_restore(grant, &answer, state);
    } else if (head.kind == SAVED_STREAM) {
        stream_restore(grant, &answer, state);
    } else {
        fk_buf_clear(&answer.body);
        return -EPROTO;
    }
    return 0;
}

static int on_restore(fk_ctx *ctx, fk_bytes saved)
{
    struct lane *lane = fk_state(ctx);

    lane->hung_up = fk_peer_has_hung_up(ctx);
    return saved.len ? restore(fk_config(ctx), fk_ref_of(ctx), saved) : 0;
}

void gateway_take_over(const struct gateway *gateway, fk_bytes state)
{
    if (restore(gateway, (fk_ref){ 0 }, state) < 0)
        fk_log(FK_LOG_WARN, "the rest of a pipeline was not sent: another version had saved it");
}

static void on_removed(fk_ctx *ctx)
{
    struct lane *lane = fk_state(ctx);

    if (lane->holder)
        lane->holder->has_moved = fk_has_moved(ctx);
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
    .state_size = sizeof(struct lane),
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
