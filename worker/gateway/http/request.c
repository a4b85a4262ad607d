/* Finds a request's endpoint and reads its headers. url.c and json.c parse the commands. */
#include "worker/gateway/http/request.h"

#include "worker/gateway/http/json.h"
#include "worker/gateway/http/url.h"

#include <fyke/log.h>
#include <fyke/router.h>
#include <fyke/worker.h>

#include <ctype.h>
#include <sys/param.h>

/*
 * The routes. They are searched without the router's stage, which would refuse a key such as "..",
 * and would read the query before the token has been checked.
 */

static struct endpoint command = { ENDPOINT_COMMAND, NULL }, root = { ENDPOINT_ROOT, "/" },
                       pipeline = { ENDPOINT_PIPELINE, "/pipeline" },
                       transaction = { ENDPOINT_TRANSACTION, "/multi-exec" },
                       subscribe = { ENDPOINT_SUBSCRIBE, "/subscribe" },
                       psubscribe = { ENDPOINT_PSUBSCRIBE, "/psubscribe" },
                       health = { ENDPOINT_HEALTH, "/healthz" };

static const fk_route routes[] = {
    { "/*", .arg = &command },
    { "/", .arg = &root },
    { "/pipeline", .arg = &pipeline },
    { "/pipeline/", .arg = &pipeline },
    { "/multi-exec", .arg = &transaction },
    { "/multi-exec/", .arg = &transaction },
    { "/subscribe", .arg = &subscribe },
    { "/subscribe/*", .arg = &subscribe },
    { "/psubscribe", .arg = &psubscribe },
    { "/psubscribe/*", .arg = &psubscribe },
    { "GET /healthz", .arg = &health },
    { .pattern = NULL },
};

static const fk_route_table *table;

bool request_init_routes(void)
{
    table = fk_route_table_of(routes);
    return table;
}

/* Like a command's name, an endpoint's may be in any case. */
const struct endpoint *request_find_endpoint(const fk_http_request *request)
{
    char start[16]; /* longer than any route's text, so the rest can match only a "*" */
    size_t len = MIN(request->path.len, sizeof start);

    for (size_t i = 0; i < len; i++)
        start[i] = (char)tolower((unsigned char)request->path.ptr[i]);

    const fk_route *route = fk_route_find(table, request->method, fk_view(start, len));
    return route ? route->arg : &root;
}

/* The head. */

static bool is_method(const fk_http_request *request, const char *method)
{
    return fk_equal(request->method, fk_text(method));
}

static bool find_bearer_token(const fk_http_request *request, fk_bytes *token)
{
    const fk_bytes *field = fk_http_find_header(request, FK_LIT("authorization"));
    fk_bytes scheme;

    if (!field)
        return false;
    *token = *field;
    fk_split(token, ' ', &scheme);
    while (token->len && token->ptr[0] == ' ')
        *token = fk_skip(*token, 1);
    return fk_equal_nocase(scheme, FK_LIT("bearer"));
}

static bool find_query_token(fk_bytes query, fk_buf *token, struct error *error)
{
    fk_query_parameter parameter;

    while (fk_query_next(&query, &parameter))
        if (fk_equal(parameter.name, FK_LIT("_token")))
            return url_decode(parameter.value, token, error);
    return false;
}

static const struct principal *check_token(const struct gateway *gateway, fk_bytes token,
                                           struct error *error)
{
    const struct principal *principal = gateway_find_principal(gateway, token);

    if (!principal)
        error_set(error, ERROR_UNAUTHENTICATED, "Unauthorized: the token is not valid");
    return principal;
}

static const struct principal *authenticate(const struct gateway *gateway,
                                            const fk_http_request *request, struct error *error)
{
    fk_bytes token;

    if (find_bearer_token(request, &token))
        return check_token(gateway, token, error);

    const struct principal *principal = NULL;
    fk_buf decoded = { 0 };
    bool is_given = find_query_token(request->query, &decoded, error);

    if (decoded.failed)
        error_no_memory(error);
    else if (is_given)
        principal = check_token(gateway, fk_buf_bytes(&decoded), error);
    else
        error_set(error, ERROR_UNAUTHENTICATED,
                  "Unauthorized: send a token as 'Authorization: Bearer TOKEN'");
    fk_buf_clear(&decoded);
    return principal;
}

static bool has_token(const fk_http_request *request)
{
    fk_query_parameter parameter;

    for (fk_bytes query = request->query; fk_query_next(&query, &parameter);)
        if (fk_equal(parameter.name, FK_LIT("_token")))
            return true;
    return fk_http_find_header(request, FK_LIT("authorization"));
}

/* Answers a load balancer's check, or returns false. It needs no token, so it is told no reason. */
static bool answer_health_check(const fk_http_request *request, const struct endpoint *endpoint,
                                struct http_response *response)
{
    bool asks_health = endpoint->kind == ENDPOINT_HEALTH;

    if ((!asks_health && endpoint->kind != ENDPOINT_ROOT) || request_has_body(request) ||
        request->body.len || request->body_follows || (!asks_health && has_token(request)))
        return false;
    if (asks_health && !fk_worker_is_healthy()) {
        response_send_status(response, 503, "unhealthy");
    } else {
        response->base.ops->reply(&response->base, FK_LIT("+OK\r\n"), ERROR_NONE);
        response->base.ops->finish(&response->base);
    }
    return true;
}

/* A body is stored verbatim, so reject a compressed or partial body. */
static bool check_body_headers(const fk_http_request *request, struct http_response *response)
{
    for (size_t i = 0; i < request->header_count; i++) {
        const fk_http_header *field = &request->headers[i];

        if (fk_equal_nocase(field->name, FK_LIT("content-encoding")) && field->value.len > 0 &&
            !fk_equal_nocase(field->value, FK_LIT("identity"))) {
            response_send_status(response, 415,
                                 "Content-Encoding is not supported: send the body unencoded");
            return false;
        }
        if (fk_equal_nocase(field->name, FK_LIT("content-range"))) {
            response_send_status(response, 400,
                                 "Content-Range is not supported: send the whole body");
            return false;
        }
    }
    return true;
}

const struct principal *request_check_head(const struct gateway *gateway,
                                           const fk_http_request *request,
                                           const struct endpoint *endpoint,
                                           struct http_response *response)
{
    struct error error;

    if (!is_method(request, "GET") && !is_method(request, "POST") && !is_method(request, "PUT") &&
        !is_method(request, "HEAD")) {
        response_send_status(response, 405, "the method must be GET, HEAD, POST or PUT");
        return NULL;
    }
    if (answer_health_check(request, endpoint, response))
        return NULL;

    const struct principal *principal = authenticate(gateway, request, &error);
    if (!principal) {
        response_send_error(response, &error);
        return NULL;
    }
    response->principal = principal;
    if (fk_log_get_options().access)
        fk_http_log_field(fk_ref_get(response->client), request->id, "token", principal->name);
    if ((request->body.len || request->body_follows) && !check_body_headers(request, response))
        return NULL;
    return principal;
}

/* Commands. */

static bool read_format(const fk_http_request *request, struct http_response *response,
                        struct error *error)
{
    const fk_bytes *encoding = fk_http_find_header(request, FK_LIT("upstash-encoding"));
    const fk_bytes *format = fk_http_find_header(request, FK_LIT("upstash-response-format"));
    bool base64 = encoding && fk_equal_nocase(*encoding, FK_LIT("base64"));
    bool resp = format && fk_equal_nocase(*format, FK_LIT("resp2"));

    response->wants_sync_token =
        encoding || fk_http_find_header(request, FK_LIT("upstash-sync-token"));
    if (format && !resp && !fk_equal_nocase(*format, FK_LIT("json")))
        return error_set(error, ERROR_INVALID, "Upstash-Response-Format must be json or resp2");
    if (resp && base64)
        return error_set(error, ERROR_INVALID,
                         "Upstash-Response-Format: resp2 cannot be encoded in base64");
    response->format = resp ? FORMAT_RESP : base64 ? FORMAT_BASE64 : FORMAT_JSON;
    return true;
}

static bool read_transaction(fk_bytes body, struct batch *batch, struct error *error)
{
    fk_buf *entries = &batch->entries;

    fk_buf_put(entries, FK_LIT("*1\r\n$5\r\nMULTI\r\n"));
    if (!json_read_batch(body, entries, &batch->count, error))
        return false;
    fk_buf_put(entries, FK_LIT(EXEC_COMMAND));
    return !entries->failed || error_no_memory(error);
}

/* An empty body is an argument only if the path is one word short, which the job finds out. */
static bool read_path(const fk_http_request *request, struct batch *batch, struct error *error)
{
    const fk_bytes *body = request_has_body(request) ? &request->body : NULL;

    if (!url_read_command(request, body, &batch->entries, error))
        return false;
    if (!body || body->len > 0)
        return true;
    batch->first_if_arity = url_segment_count(request) + 1;
    return url_read_command(request, NULL, &batch->entries, error);
}

bool request_read_batch(const fk_http_request *request, const struct endpoint *endpoint,
                        struct batch *batch, struct http_response *response, struct error *error)
{
    if (!read_format(request, response, error))
        return false;

    if (endpoint->kind == ENDPOINT_PIPELINE) {
        batch->kind = BATCH_PIPELINE;
        response->is_list = true;
        return json_read_batch(request->body, &batch->entries, &batch->count, error);
    }
    if (endpoint->kind == ENDPOINT_TRANSACTION) {
        batch->kind = BATCH_TRANSACTION;
        response->is_list = true;
        if (response->format == FORMAT_RESP)
            response->format = FORMAT_JSON;
        return read_transaction(request->body, batch, error);
    }
    if (endpoint->kind != ENDPOINT_ROOT)
        return read_path(request, batch, error);
    if (request->body.len == 0)
        return error_set(error, ERROR_INVALID,
                         "no command: use a path such as /get/key, or POST [\"GET\",\"key\"]");
    return json_read_command(request->body, &batch->entries, error);
}

/* Subscriptions. */

static bool add_channel(struct channel_list *channels, fk_buf *names, fk_bytes encoded,
                        struct error *error)
{
    fk_buf name = { 0 };
    bool decoded = url_decode(encoded, &name, error);

    fk_save_bytes(names, fk_buf_bytes(&name));
    channels->count++;
    fk_buf_clear(&name);
    return decoded;
}

bool request_read_channels(const fk_http_request *request, struct channel_list *channels,
                           fk_buf *names, struct error *error)
{
    fk_bytes name = fk_skip(request->path, 1);
    fk_bytes query = request->query;
    fk_query_parameter parameter;

    fk_split(&name, '/', &(fk_bytes){ 0 });
    if (name.len && !add_channel(channels, names, name, error))
        return false;
    while (fk_query_next(&query, &parameter))
        if (fk_equal(parameter.name, FK_LIT("channel")) &&
            !add_channel(channels, names, parameter.value, error))
            return false;
    channels->names.rest = fk_buf_bytes(names);
    if (channels->count == 0)
        return error_set(error, ERROR_INVALID, "no channel: use a path such as /subscribe/news");
    return !names->failed || error_no_memory(error);
}
