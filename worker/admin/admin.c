/*
 * The admin listener's handler. It answers each request at once from a snapshot of the metrics
 * segment, so any worker can speak for the whole server. The dashboard's files are built in.
 */
#include "worker/admin/admin.h"

#include "lib/metrics/format.h"
#include "worker/health.h"

#include <fyke/http.h>

#include <arpa/inet.h>
#include <bsd/stdlib.h>
#include <stdio.h>

#define TEXT "text/plain; charset=utf-8"

struct response {
    int status;
    const char *content_type;
    fk_http_header header; /* an extra one, if it has a name */
    fk_buf body;
    char policy[256];
};

/* The assembler looks for the file from the root of the source tree. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `name`
#define EMBED(name, file)                                                                          \
    extern const char name[] __attribute__((visibility("hidden")));                                \
    __asm__(".pushsection .rodata; " #name ": .incbin \"worker/admin/" file "\"; .byte 0; "        \
            ".popsection")
// NOLINTEND(bugprone-macro-parentheses)

EMBED(fk__dashboard_html, "dashboard.html");
EMBED(fk__dashboard_css, "dashboard.css");
EMBED(fk__dashboard_js, "dashboard.js");

static bool on_loopback;

static bool is_loopback(const fk_address *address)
{
    const struct in6_addr *ipv6 = &address->ipv6.sin6_addr;
    if (address->any.sa_family == AF_INET)
        return ntohl(address->ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return address->any.sa_family == AF_INET6 &&
           (IN6_IS_ADDR_LOOPBACK(ipv6) ||
            (IN6_IS_ADDR_V4MAPPED(ipv6) && ipv6->s6_addr[12] == IN_LOOPBACKNET));
}

static bool is_address(int family, fk_bytes host)
{
    char text[INET6_ADDRSTRLEN] = { 0 };
    struct in6_addr address;
    if (host.len >= sizeof text)
        return false;
    memcpy(text, host.ptr, host.len);
    return inet_pton(family, text, &address) == 1;
}

/*
 * Whether a Host field is an IP address or "localhost". A web page can point its own name at
 * 127.0.0.1 and read what listens there (DNS rebinding), but its requests carry that name.
 */
static bool is_literal_host(fk_bytes field)
{
    fk_bytes host;
    if (field.len == 0)
        return true;
    if (field.ptr[0] == '[')
        return fk_split(&field, ']', &host) && is_address(AF_INET6, fk_skip(host, 1));
    fk_split(&field, ':', &host);
    return fk_equal_nocase(host, FK_LIT("localhost")) || is_address(AF_INET, host);
}

static void set_text(struct response *response, int status, const char *text)
{
    response->status = status;
    response->content_type = TEXT;
    fk_buf_printf(&response->body, "%s\n", text);
}

static void show_status(struct response *response, const fk__snapshot *snapshot)
{
    response->content_type = "application/json";
    fk__status_write(&response->body, snapshot);
}

static void show_metrics(struct response *response, const fk__snapshot *snapshot)
{
    response->content_type = "text/plain; version=0.0.4; charset=utf-8";
    fk__prometheus_write(&response->body, snapshot);
}

static void show_health(struct response *response, const fk__snapshot *snapshot)
{
    set_text(response, snapshot->health_problem ? 503 : 200,
             snapshot->health_problem ? snapshot->health_problem : "ok");
}

static void show(struct response *response, void (*write)(struct response *, const fk__snapshot *))
{
    fk__worker_health_refresh();
    fk__snapshot *snapshot = fk__snapshot_take();
    if (snapshot)
        write(response, snapshot);
    else
        set_text(response, 503, "out of memory");
    free(snapshot);
}

/* Appends what comes before `tag`, and returns what comes after. */
static const char *put_until(fk_buf *out, const char *html, const char *tag)
{
    const char *found = strstr(html, tag);
    assert(found && "the page names its style, and then its script");
    fk_buf_put(out, fk_view(html, (size_t)(found - html)));
    return found + strlen(tag);
}

/* Inlines the style and the script in place of their tags, with a nonce that lets only them run. */
static void show_dashboard(struct response *response)
{
    fk_buf *out = &response->body;
    char nonce[33];
    snprintf(nonce, sizeof nonce, "%08x%08x%08x%08x", arc4random(), arc4random(), arc4random(),
             arc4random());
    snprintf(response->policy, sizeof response->policy,
             "default-src 'none'; script-src 'nonce-%s'; style-src 'nonce-%s'; img-src data:; "
             "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
             nonce, nonce);

    const char *rest = fk__dashboard_html;
    rest = put_until(out, rest, "<link rel=\"stylesheet\" href=\"dashboard.css\">");
    fk_buf_printf(out, "<style nonce=\"%s\">%s</style>", nonce, fk__dashboard_css);
    rest = put_until(out, rest, "<script type=\"module\" src=\"dashboard.js\"></script>");
    fk_buf_printf(out, "<script type=\"module\" nonce=\"%s\">%s</script>%s", nonce,
                  fk__dashboard_js, rest);
    response->content_type = "text/html; charset=utf-8";
    response->header =
        (fk_http_header){ FK_LIT("Content-Security-Policy"), fk_text(response->policy) };
}

static void route(struct response *response, fk_bytes path)
{
    if (fk_equal(path, FK_LIT("/")))
        show_dashboard(response);
    else if (fk_equal(path, FK_LIT("/status")))
        show(response, show_status);
    else if (fk_equal(path, FK_LIT("/metrics")))
        show(response, show_metrics);
    else if (fk_equal(path, FK_LIT("/healthz")))
        show(response, show_health);
    else
        set_text(response, 404,
                 "this is the admin listener: it has /, /status, /metrics and /healthz");
}

static void handle_request(struct response *response, const fk_http_request *request)
{
    const fk_bytes *host = fk_http_find_header(request, FK_LIT("Host"));
    if (on_loopback && host && !is_literal_host(*host)) {
        set_text(response, 403,
                 "on loopback, the admin listener answers to localhost or an IP address");
    } else if (fk_equal(request->method, FK_LIT("GET")) ||
               fk_equal(request->method, FK_LIT("HEAD"))) {
        route(response, request->path);
    } else {
        set_text(response, 405, "the admin listener is read-only");
        response->header = (fk_http_header){ FK_LIT("Allow"), FK_LIT("GET, HEAD") };
    }
}

static void respond(fk_ctx *ctx, uint32_t id, const struct response *response)
{
    const fk_http_header headers[] = { { FK_LIT("Cache-Control"), FK_LIT("no-store") },
                                       { FK_LIT("X-Content-Type-Options"), FK_LIT("nosniff") },
                                       response->header };
    fk_http_response out = { .id = id,
                             .status = response->status,
                             .content_type = response->content_type,
                             .headers = headers,
                             .header_count = response->header.name.len ? 3 : 2,
                             .body = fk_buf_bytes(&response->body) };
    if (response->body.failed) {
        out.status = 503;
        out.content_type = TEXT;
        out.body = FK_LIT("out of memory\n");
    }
    fk_http_respond(ctx, &out);
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    struct response response = { 0 };
    handle_request(&response, request);
    respond(ctx, request->id, &response);
    fk_buf_clear(&response.body);
}

static size_t put_error_headers(fk_ctx *ctx, const fk_http_request *request, int status,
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
                                          .error_headers = put_error_headers };
    static const fk_handler handler = { .name = "fyke admin",
                                        .on_read = on_read,
                                        .on_save = fk_save_nothing };
    static fk_stage pipeline[3];
    pipeline[0] = fk_http_server(&http);
    pipeline[1].handler = &handler;
    return (fk_listener){ .address = address, .pipeline = pipeline, .unmetered = true };
}

fk_listener *fk__admin_append_listener(const fk_listener *further, const char *address)
{
    size_t count = 0;
    while (further && further[count].address)
        count++;
    fk_listener *all = calloc(count + 2, sizeof *all);
    for (size_t i = 0; all && i <= count; i++)
        all[i] = i < count ? further[i] : listener_on(address);
    return all;
}

void fk__admin_set_address(const fk_address *address)
{
    on_loopback = is_loopback(address);
}
