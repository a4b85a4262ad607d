/* Each request is answered at once, from a snapshot of the census. */
#include "worker/admin/admin.h"

#include "lib/metrics/prometheus.h"
#include "lib/metrics/status.h"
#include "worker/admin/dashboard.h"
#include "worker/admin/host.h"
#include "worker/vitals.h"

#include <fyke/http.h>

#include <stdlib.h>

#define TEXT "text/plain; charset=utf-8"

struct answer {
    int status;
    const char *content_type;
    fk_http_header header; /* beside those that all have; may have no name */
    fk_buf body;
    char policy[FK__POLICY_SIZE];
};

static bool on_loopback;

static void say(struct answer *answer, int status, const char *text)
{
    answer->status = status;
    answer->content_type = TEXT;
    fk_buf_printf(&answer->body, "%s\n", text);
}

static void show_status(struct answer *answer, const fk__snapshot *snapshot)
{
    answer->content_type = "application/json";
    fk__status_write(&answer->body, snapshot);
}

static void show_metrics(struct answer *answer, const fk__snapshot *snapshot)
{
    answer->content_type = "text/plain; version=0.0.4; charset=utf-8";
    fk__prometheus_write(&answer->body, snapshot);
}

static void show_health(struct answer *answer, const fk__snapshot *snapshot)
{
    say(answer, snapshot->health_problem ? 503 : 200,
        snapshot->health_problem ? snapshot->health_problem : "ok");
}

static void show(struct answer *answer, void (*write)(struct answer *, const fk__snapshot *))
{
    fk__vitals_refresh();
    fk__snapshot *snapshot = fk__snapshot_take();
    if (snapshot)
        write(answer, snapshot);
    else
        say(answer, 503, "out of memory");
    free(snapshot);
}

static void show_dashboard(struct answer *answer)
{
    fk__dashboard_write(&answer->body, answer->policy);
    answer->content_type = "text/html; charset=utf-8";
    answer->header = (fk_http_header){ FK_LIT("Content-Security-Policy"), fk_text(answer->policy) };
}

static void route(struct answer *answer, fk_bytes path)
{
    if (fk_equal(path, FK_LIT("/")))
        show_dashboard(answer);
    else if (fk_equal(path, FK_LIT("/status")))
        show(answer, show_status);
    else if (fk_equal(path, FK_LIT("/metrics")))
        show(answer, show_metrics);
    else if (fk_equal(path, FK_LIT("/healthz")))
        show(answer, show_health);
    else
        say(answer, 404, "this is the admin listener: it has /, /status, /metrics and /healthz");
}

static void compose(struct answer *answer, const fk_http_request *request)
{
    const fk_bytes *host = fk_http_find_header(request, FK_LIT("Host"));
    if (on_loopback && host && !fk__host_is_fixed(*host)) {
        say(answer, 403, "on loopback, the admin listener answers to localhost or an IP address");
    } else if (fk_equal(request->method, FK_LIT("GET")) ||
               fk_equal(request->method, FK_LIT("HEAD"))) {
        route(answer, request->path);
    } else {
        say(answer, 405, "the admin listener is read-only");
        answer->header = (fk_http_header){ FK_LIT("Allow"), FK_LIT("GET, HEAD") };
    }
}

static void respond(fk_ctx *ctx, uint32_t id, const struct answer *answer)
{
    const fk_http_header headers[] = { { FK_LIT("Cache-Control"), FK_LIT("no-store") },
                                       { FK_LIT("X-Content-Type-Options"), FK_LIT("nosniff") },
                                       answer->header };
    fk_http_response response = { .id = id,
                                  .status = answer->status,
                                  .content_type = answer->content_type,
                                  .headers = headers,
                                  .header_count = answer->header.name.len ? 3 : 2,
                                  .body = fk_buf_bytes(&answer->body) };
    if (answer->body.failed) {
        response.status = 503;
        response.content_type = TEXT;
        response.body = FK_LIT("out of memory\n");
    }
    fk_http_respond(ctx, &response);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    struct answer answer = { 0 };
    compose(&answer, request);
    respond(ctx, request->id, &answer);
    fk_buf_clear(&answer.body);
}

static size_t put_refusal_headers(fk_ctx *ctx, const fk_http_request *request, int status,
                                  fk_http_header *out)
{
    (void)ctx, (void)request, (void)status;
    *out = (fk_http_header){ FK_LIT("Cache-Control"), FK_LIT("no-store") };
    return 1;
}

static fk_listener listener_on(const char *address)
{
    static const fk_http_options http = { .max_body = 4096,
                                          .unlogged = true,
                                          .refusal_headers = put_refusal_headers };
    static const fk_handler handler = { .name = "fyke admin",
                                        .on_read = on_read,
                                        .on_save = fk_save_nothing };
    static fk_stage pipeline[3];
    pipeline[0] = fk_http_server(&http);
    pipeline[1].handler = &handler;
    return (fk_listener){ .address = address, .pipeline = pipeline, .unmetered = true };
}

fk_listener *fk__admin_join(const fk_listener *further, const char *address)
{
    size_t count = 0;
    while (further && further[count].address)
        count++;
    fk_listener *all = calloc(count + 2, sizeof *all);
    for (size_t i = 0; all && i <= count; i++)
        all[i] = i < count ? further[i] : listener_on(address);
    return all;
}

void fk__admin_note_address(const fk_address *address)
{
    on_loopback = fk__is_loopback(address);
}
