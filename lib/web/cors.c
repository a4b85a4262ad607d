/*
 * CORS. Responses may be written later and in any order, so the stage remembers the open requests
 * whose origin is allowed. Requests from the server's own pages take no memory.
 */
#include <fyke/cors.h>

#include <fyke/json.h>
#include <fyke/migration.h>

#include <errno.h>

enum { CORS_STATE_VERSION = 1, MAX_OWN_HEADERS = 7, HEADERS_ON_STACK = 32 };

/* The headers. */

/* The entry of `origins` that allows this origin: "" if none does, and NULL if CORS is off. */
static const char *match_origin(const fk_cors_options *options, fk_bytes origin)
{
    const char *otherwise = options->origins.count ? "" : NULL;

    for (size_t i = 0; i < options->origins.count; i++) {
        const char *entry = options->origins.items[i];
        if (fk_equal(origin, fk_text(entry)))
            return entry;
        if (strcmp(entry, "*") == 0)
            otherwise = entry;
    }
    return otherwise;
}

static bool is_allowed(const char *match)
{
    return match && match[0];
}

bool fk_cors_allows(const fk_cors_options *options, fk_bytes origin)
{
    return is_allowed(match_origin(options, origin));
}

static const char *match_request(const fk_cors_options *options, const fk_http_request *request)
{
    if (options->origins.count == 0)
        return NULL;

    const fk_bytes *origin = fk_http_find_header(request, FK_LIT("origin"));
    return origin ? match_origin(options, *origin) : "";
}

static size_t put_origin(fk_http_header *out, const fk_cors_options *options, const char *match)
{
    out[0] = (fk_http_header){ FK_LIT("Access-Control-Allow-Origin"), fk_text(match) };
    if (!options->credentials || strcmp(match, "*") == 0)
        return 1;
    out[1] = (fk_http_header){ FK_LIT("Access-Control-Allow-Credentials"), FK_LIT("true") };
    return 2;
}

static size_t put_headers(fk_http_header *out, const fk_cors_options *options, const char *match)
{
    size_t count = 0;

    if (match)
        out[count++] = (fk_http_header){ FK_LIT("Vary"), FK_LIT("Origin") };
    if (is_allowed(match))
        count += put_origin(out + count, options, match);
    if (is_allowed(match) && options->expose)
        out[count++] =
            (fk_http_header){ FK_LIT("Access-Control-Expose-Headers"), fk_text(options->expose) };
    return count;
}

/* Allows what the options list, or without a list what the request asks for. */
static size_t put_allowed(fk_http_header *out, fk_bytes name, const char *list,
                          const fk_bytes *asked)
{
    if (!list && !asked)
        return 0;
    *out = (fk_http_header){ name, list ? fk_text(list) : *asked };
    return 1;
}

static const fk_bytes *asked_method(const fk_http_request *request)
{
    return fk_http_find_header(request, FK_LIT("access-control-request-method"));
}

static size_t put_preflight(fk_http_header *out, const fk_cors_options *options, const char *match,
                            const fk_http_request *request)
{
    size_t count = put_origin(out, options, match);

    count += put_allowed(out + count, FK_LIT("Access-Control-Allow-Methods"), options->methods,
                         asked_method(request));
    count += put_allowed(out + count, FK_LIT("Access-Control-Allow-Headers"), options->headers,
                         fk_http_find_header(request, FK_LIT("access-control-request-headers")));
    out[count++] = (fk_http_header){ FK_LIT("Access-Control-Max-Age"), FK_LIT("7200") };
    out[count++] = (fk_http_header){
        FK_LIT("Vary"),
        options->methods
            ? FK_LIT("Origin, Access-Control-Request-Headers")
            : FK_LIT("Origin, Access-Control-Request-Headers, Access-Control-Request-Method")
    };
    return count;
}

/* The stage. Its state is a fk_buf of these. */

struct allowed {
    uint32_t id;
    const char *match;
};

static struct allowed *first_allowed(const fk_buf *list)
{
    return (struct allowed *)(void *)list->start;
}

static size_t allowed_count(const fk_buf *list)
{
    return fk_buf_len(list) / sizeof(struct allowed);
}

static struct allowed *find_allowed(const fk_buf *list, uint32_t id)
{
    for (size_t i = 0; i < allowed_count(list); i++)
        if (first_allowed(list)[i].id == id)
            return &first_allowed(list)[i];
    return NULL;
}

/* False without memory. A request is seen twice if its head comes first. */
static bool remember(fk_buf *list, uint32_t id, const char *match)
{
    if (!is_allowed(match) || find_allowed(list, id))
        return true;
    fk_buf_put(list, fk_view(&(struct allowed){ id, match }, sizeof(struct allowed)));

    bool has_memory = !list->failed;
    fk_buf_truncate(list, fk_buf_len(list));
    return has_memory;
}

/* Returns the request's match, as match_origin() would. */
static const char *forget(fk_buf *list, uint32_t id)
{
    struct allowed *found = find_allowed(list, id);
    if (!found)
        return "";

    const char *match = found->match;
    *found = first_allowed(list)[allowed_count(list) - 1];
    fk_buf_truncate(list, fk_buf_len(list) - sizeof *found);
    if (fk_buf_len(list) == 0)
        fk_buf_clear(list);
    return match;
}

/* A browser keeps the answer for Max-Age all the same, but no cache on the way may. */
static void answer_preflight(fk_ctx *ctx, const fk_http_request *request, const char *match)
{
    const fk_cors_options *options = fk_config(ctx);
    fk_http_header headers[MAX_OWN_HEADERS] = { { FK_LIT("Cache-Control"), FK_LIT("no-store") } };
    fk_http_response response = { .id = request->id, .status = 204, .headers = headers };
    fk_buf body = { 0 };

    if (is_allowed(match)) {
        response.header_count = 1 + put_preflight(headers + 1, options, match, request);
    } else {
        fk_buf_put(&body, FK_LIT("{\"error\":"));
        fk_json_put_string(
            &body, fk_text(options->refusal ? options->refusal : "this origin is not allowed"));
        fk_buf_put(&body, FK_LIT("}"));
        response.status = 403;
        response.header_count = 1 + put_headers(headers + 1, options, match);
        response.content_type = "application/json";
        response.body = body.failed ? FK_LIT("{}") : fk_buf_bytes(&body);
    }
    fk_http_respond(ctx, &response);
    fk_buf_clear(&body);
}

/* The refusal needs no memory, and the page can read it. */
static void refuse_for_memory(fk_ctx *ctx, const fk_http_request *request, const char *match)
{
    fk_http_header headers[MAX_OWN_HEADERS];

    fk_http_respond(
        ctx, &(fk_http_response){ .id = request->id,
                                  .status = 503,
                                  .content_type = "application/json",
                                  .headers = headers,
                                  .header_count = put_headers(headers, fk_config(ctx), match),
                                  .body = FK_LIT("{\"error\":\"the server is out of memory\"}") });
}

/*
 * Returns whether the message goes on to the next stage. `is_head` is for the event that comes
 * before a body. After that, a streamed request must go on, since its chunks will follow.
 */
static bool admit(fk_ctx *ctx, fk_msg msg, bool is_head)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);
    const char *match = request ? match_request(fk_config(ctx), request) : NULL;
    if (!match)
        return true;

    bool may_answer = is_head || !request->body_follows;
    if (may_answer && fk_equal(request->method, FK_LIT("OPTIONS")) && asked_method(request))
        answer_preflight(ctx, request, match);
    else if (!remember(fk_state(ctx), request->id, match) && may_answer)
        refuse_for_memory(ctx, request, match);
    else
        return true;
    return false;
}

static void on_read(fk_ctx *ctx, fk_msg msg)
{
    if (admit(ctx, msg, false))
        fk_fire_read(ctx, msg);
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    if (admit(ctx, event, true))
        fk_fire_event(ctx, event);
}

/* Browsers refuse a response that has the header twice, as one from an upstream server may. */
static bool has_own_policy(const fk_http_response *response)
{
    for (size_t i = 0; i < response->header_count; i++)
        if (fk_equal_nocase(response->headers[i].name, FK_LIT("access-control-allow-origin")))
            return true;
    return false;
}

static void send_with_headers(fk_ctx *ctx, fk_http_response response, const char *match)
{
    fk_http_header few[HEADERS_ON_STACK];
    size_t count = response.header_count, room = count + MAX_OWN_HEADERS;
    fk_http_header *headers = room <= HEADERS_ON_STACK ? few : fk_alloc(room * sizeof *headers);

    if (!headers) {
        fk_fail(ctx, -ENOMEM);
        return;
    }
    for (size_t i = 0; i < count; i++)
        headers[i] = response.headers[i];
    response.headers = headers;
    response.header_count += put_headers(headers + count, fk_config(ctx), match);
    fk_http_respond(ctx, &response);
    if (headers != few)
        fk_free(headers);
}

static void on_write(fk_ctx *ctx, fk_msg msg)
{
    const fk_cors_options *options = fk_config(ctx);
    const fk_http_response *response = FK_AS(fk_http_response, msg);
    bool is_final = response && (response->status == 0 || response->status >= 200);
    const char *match =
        is_final && options->origins.count ? forget(fk_state(ctx), response->id) : NULL;

    if (match && !has_own_policy(response))
        send_with_headers(ctx, *response, match);
    else
        fk_write(ctx, msg);
}

static int on_added(fk_ctx *ctx, const void *options)
{
    (void)ctx;
    return options ? 0 : -EINVAL;
}

static void on_removed(fk_ctx *ctx)
{
    fk_buf_clear(fk_state(ctx));
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const fk_buf *list = fk_state(ctx);

    for (size_t i = 0; i < allowed_count(list); i++) {
        fk_save_number(state, first_allowed(list)[i].id);
        fk_save_bytes(state, fk_text(first_allowed(list)[i].match));
    }
    return 0;
}

/*
 * Each origin is matched again, since a reload may have changed the options. Without memory a
 * response goes without the headers, which is better than losing the connection.
 */
static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    fk_saved saved = { .rest = state };

    while (saved.rest.len > 0 && !saved.failed) {
        uint32_t id = (uint32_t)fk_restore_number(&saved);
        remember(fk_state(ctx), id, match_origin(fk_config(ctx), fk_restore_bytes(&saved)));
    }
    return saved.failed ? -EPROTO : 0;
}

static void copy_options(fk_copier *copier, void *config)
{
    fk_cors_options *options = config;
    fk_option_list *origins = &options->origins;

    origins->items =
        fk_copy_memory(copier, origins->items, origins->count * sizeof *origins->items);
    for (size_t i = 0; origins->items && i < origins->count; i++)
        origins->items[i] = fk_copy_text(copier, origins->items[i]);
    options->methods = fk_copy_text(copier, options->methods);
    options->headers = fk_copy_text(copier, options->headers);
    options->expose = fk_copy_text(copier, options->expose);
    options->refusal = fk_copy_text(copier, options->refusal);
}

static const fk_handler handler = {
    .name = "cors",
    .config_size = sizeof(fk_cors_options),
    .copy_config = copy_options,
    .state_size = sizeof(fk_buf),
    .on_added = on_added,
    .on_removed = on_removed,
    .on_read = on_read,
    .on_event = on_event,
    .on_write = on_write,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = CORS_STATE_VERSION,
};

fk_stage fk_cors(const fk_cors_options *options)
{
    return (fk_stage){ .handler = &handler, .cfg = options };
}

int fk_cors_admit(fk_ctx *ctx, uint32_t id, fk_bytes origin)
{
    fk_ctx *stage = fk_pipeline_find(ctx, handler.name);

    if (!stage)
        return -ENOENT;
    return remember(fk_state(stage), id, match_origin(fk_config(stage), origin)) ? 0 : -ENOMEM;
}

const char *const fk_cors_error_fields[] = { "origin", NULL };

size_t fk_cors_error_headers(fk_ctx *ctx, const fk_http_request *request, int status,
                             fk_http_header *out)
{
    fk_ctx *stage = fk_pipeline_find(ctx, handler.name);
    (void)status;
    if (!stage)
        return 0;

    const fk_cors_options *options = fk_config(stage);
    const struct allowed *known = find_allowed(fk_state(stage), request->id);
    return put_headers(out, options, known ? known->match : match_request(options, request));
}
