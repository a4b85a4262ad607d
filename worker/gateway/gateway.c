#include "worker/gateway/gateway.h"

#include "worker/gateway/cors.h"
#include "worker/gateway/job.h"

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
    const char *origin = cors_match(gateway->origins, request);
    const struct grant *grant = NULL;
    struct refusal why;

    *answer = (struct answer){ .client = fk_ref_of(ctx), .id = request->id, .origin = origin };
    if (has_known_method(request)) {
        grant = grant_find(gateway->grants, gateway->grant_count, request, &why);
    } else if (gateway->origins.count == 0 || !is_method(request, "OPTIONS")) {
        refuse(&why, 405, "the method must be GET, HEAD, POST or PUT");
    } else if (!origin) {
        refuse(&why, 403, "fyke was not started with --cors for this origin");
    } else {
        cors_answer_preflight(ctx, request, origin);
        return NULL;
    }
    if (!grant)
        send_refusal(answer, &why);
    return grant;
}

static bool starts_with(fk_bytes path, fk_bytes prefix)
{
    return path.len >= prefix.len && fk_equal_nocase(fk_slice(path, 0, prefix.len), prefix);
}

static void on_request(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    struct answer answer;
    const struct grant *grant = receive(ctx, request, &answer);
    struct order order = { 0 };
    struct refusal why;

    if (!grant)
        return;
    if (starts_with(request->path, FK_LIT("/subscribe/")) ||
        starts_with(request->path, FK_LIT("/psubscribe/"))) {
        refuse(&why, 501, "event streams are not supported");
    } else if (order_read(&order, &answer, request, &why)) {
        if (job_start(grant, &order, &answer))
            return;
        refuse_for_memory(&why);
    }
    fk_buf_clear(&order.entries);
    send_refusal(&answer, &why);
}

/* A stranger's body is refused before it takes any memory. */
static void on_head(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *request = FK_AS(fk_http_request, event);

    if (request)
        receive(ctx, request, &(struct answer){ 0 });
}

static void on_writability(fk_ctx *ctx, bool writable)
{
    if (writable)
        lane_wake(fk_state(ctx));
}

static void on_removed(fk_ctx *ctx)
{
    lane_wake(fk_state(ctx));
}

const fk_handler gateway_handler = {
    .name = "gateway",
    .state_size = sizeof(struct lane),
    .on_removed = on_removed,
    .on_read = on_request,
    .on_event = on_head,
    .on_writability = on_writability,
};

static void add_grant(struct gateway *gateway, const char *token, bool read_only)
{
    gateway->grants[gateway->grant_count++] = (struct grant){
        .token = fk_text(token),
        .read_only = read_only,
        .backend = &gateway->backend,
        .scripts = gateway->scripts,
    };
}

int gateway_start(struct gateway *gateway, fk_loop *loop)
{
    add_grant(gateway, gateway->token, false);
    if (gateway->read_only_token)
        add_grant(gateway, gateway->read_only_token, true);
    return backend_open(&gateway->backend, loop, &gateway->redis);
}

void gateway_stop(struct gateway *gateway)
{
    backend_close(&gateway->backend);
}
