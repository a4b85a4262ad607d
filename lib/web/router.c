/*
 * The router's stage: finds each request's route, reads what that asks for, and calls it or passes
 * the request on. A channel has state only while a body is streamed.
 */
#include "lib/web/field.h"
#include "lib/web/table.h"
#include "lib/web/upload.h"

#include <fyke/log.h>
#include <fyke/url.h>

#include <errno.h>
#include <stdio.h>

/* Raise it with MULTIPART_STATE_VERSION too, since an upload holds that parser's state. */
enum { ROUTER_STATE_VERSION = 1 };

/* Where the chunks of the newest request go. The values are part of the saved state. */
enum router_body {
    BODY_DROPPED, /* it has none, or has been refused */
    BODY_PASSED_ON,
    BODY_UPLOADED,
};

struct router {
    enum router_body body;
    struct upload *upload; /* in BODY_UPLOADED */
};

/* What find() leaves. Pair that with end_match(). */
struct match {
    const struct route_entry *entry; /* NULL if there is no route */
    fk_bytes path;                   /* as the table sees it */
    fk_buf decoded;                  /* holds that, if the request's has escapes */
    fk_bytes params[FK_ROUTE_MAX_PARAMS];
};

static const fk_form no_fields;

/* Matching. */

/* An escaped slash separates no segments, so it is a NUL until the route has been found. */
static const fk_http_problem *decode_path(struct match *match)
{
    fk_buf *out = &match->decoded;

    for (bool more = true; more;) {
        size_t start = fk_buf_len(out);
        fk_bytes segment;

        more = fk_split(&match->path, '/', &segment);
        if (fk_percent_decode(out, segment) == -EINVAL)
            WEB_REFUSE(400, "a % in the path is not followed by two hexadecimal digits");
        if (web_contains(fk_skip(fk_buf_bytes(out), start), '\0'))
            WEB_REFUSE(400, "the path has a NUL");
        web_replace(out, start, '/', '\0');
        fk_buf_put(out, more ? FK_LIT("/") : FK_LIT(""));
    }
    match->path = fk_buf_bytes(out);
    return out->failed ? web_no_memory() : NULL;
}

static const fk_http_problem *check_segments(fk_bytes param)
{
    for (fk_bytes segment; param.len > 0;) {
        fk_split(&param, '/', &segment);
        if (fk_equal(segment, FK_LIT("..")))
            WEB_REFUSE(400, "the path has a segment that is ..");
    }
    return NULL;
}

/* Programs make file names of parameters, and no browser sends a path with "..". */
static const fk_http_problem *finish_params(struct match *match)
{
    const fk_http_problem *problem = NULL;

    web_replace(&match->decoded, 0, '\0', '/');
    for (size_t i = 0; i < match->entry->param_count && !problem; i++)
        problem = check_segments(match->params[i]);
    return problem;
}

static const fk_http_problem *find(struct match *match, const fk_route_table *table,
                                   const fk_http_request *request)
{
    const fk_http_problem *problem = NULL;

    match->decoded = (fk_buf){ 0 };
    match->path = request->path;
    match->entry = NULL;
    if (web_contains(request->path, '%') && (problem = decode_path(match)))
        return problem;
    match->entry = fk__route_table_find(table, request->method, match->path, match->params);
    return match->entry && match->entry->route.serve ? finish_params(match) : NULL;
}

static void end_match(struct match *match)
{
    fk_buf_clear(&match->decoded);
}

/* The router's own answers. */

/* The rest of a body is not worth reading, so the response is then the connection's last. */
static void send_problem(fk_ctx *ctx, const fk_http_request *request,
                         const fk_http_problem *problem, const fk_http_header *header)
{
    char body[256];

    snprintf(body, sizeof body, "{\"error\":\"%s\"}", problem->cause);
    fk_http_respond(ctx, &(fk_http_response){ .id = request->id,
                                              .status = problem->status,
                                              .content_type = "application/json",
                                              .headers = header,
                                              .header_count = header != NULL,
                                              .body = fk_text(body),
                                              .close = request->body_follows });
}

static void put_allowed(fk_buf *out, const fk_route_table *table, struct match *match)
{
    bool has_options = false;

    for (size_t i = 0; i < table->method_count; i++) {
        if (!fk__route_table_find(table, table->methods[i], match->path, match->params))
            continue;
        fk_buf_put(out, fk_buf_len(out) ? FK_LIT(", ") : FK_LIT(""));
        fk_buf_put(out, table->methods[i]);
        has_options |= fk_equal(table->methods[i], FK_LIT("OPTIONS"));
    }
    if (fk_buf_len(out) > 0 && !has_options)
        fk_buf_put(out, FK_LIT(", OPTIONS"));
}

static void answer_unrouted(fk_ctx *ctx, const fk_http_request *request, struct match *match)
{
    static const fk_http_problem no_route = { 404, "there is nothing at this path" };
    static const fk_http_problem no_method = { 405, "this path does not take that method" };
    fk_buf methods = { 0 };

    put_allowed(&methods, fk_config(ctx), match);
    fk_http_header allow = { FK_LIT("Allow"), fk_buf_bytes(&methods) };
    if (methods.failed)
        send_problem(ctx, request, web_no_memory(), NULL);
    else if (allow.value.len == 0)
        send_problem(ctx, request, &no_route, NULL);
    else if (!fk_equal(request->method, FK_LIT("OPTIONS")))
        send_problem(ctx, request, &no_method, &allow);
    else
        fk_http_respond(
            ctx, &(fk_http_response){
                     .id = request->id, .status = 204, .headers = &allow, .header_count = 1 });
    fk_buf_clear(&methods);
}

/* Returns whether the request has a route. If not, it has been answered. */
static bool route(fk_ctx *ctx, const fk_http_request *request, struct match *match)
{
    const fk_http_problem *problem = find(match, fk_config(ctx), request);

    if (problem)
        send_problem(ctx, request, problem, NULL);
    else if (!match->entry)
        answer_unrouted(ctx, request, match);
    return !problem && match->entry;
}

/* Calling a route. */

static inline void call(fk_ctx *ctx, const fk_http_request *request, const fk_route *route,
                        const fk_bytes *params, const fk_form *query, const fk_form *form)
{
    fk_form cookies;

    cookies.count = 0; /* the rest is set if they are read */
    route->serve(ctx, &(fk_route_request){ request, route, params, query, form, &cookies });
    if (cookies.count > 0)
        fk_form_clear(&cookies);
}

static const fk_http_problem *call_with_query(fk_ctx *ctx, const fk_http_request *request,
                                              const struct match *match, const fk_form *form)
{
    fk_form query;
    const fk_http_problem *problem = fk_form_from_query(&query, request->query);

    if (!problem)
        call(ctx, request, &match->entry->route, match->params, &query, form);
    fk_form_clear(&query);
    return problem;
}

static const fk_http_problem *call_with_form(fk_ctx *ctx, const fk_http_request *request,
                                             const struct match *match)
{
    fk_form form;
    const fk_http_problem *problem = fk_form_from_body(&form, request);

    if (!problem)
        problem = call_with_query(ctx, request, match, &form);
    fk_form_clear(&form);
    return problem;
}

/* The request as the next stage sees it. */
static fk_http_request passed_on(const fk_http_request *request, const struct route_entry *entry)
{
    fk_http_request next = *request;

    for (size_t i = 1; entry->route.strip && i < entry->slash_count; i++) {
        const char *slash = memchr(next.path.ptr + 1, '/', next.path.len - 1);
        next.path = fk_skip(next.path, (size_t)(slash - next.path.ptr));
    }
    return next;
}

/* Uploads. */

static struct upload *new_upload(struct router *router)
{
    router->upload = fk_alloc(sizeof *router->upload);
    if (router->upload) {
        *router->upload = (struct upload){ 0 };
        router->body = BODY_UPLOADED;
    }
    return router->upload;
}

static struct upload *take_upload(struct router *router)
{
    struct upload *upload = router->upload;

    *router = (struct router){ BODY_DROPPED, NULL };
    return upload;
}

static void free_upload(struct upload *upload)
{
    if (upload)
        fk__upload_clear(upload);
    fk_free(upload);
}

/*
 * Ends the upload, and calls its route unless there is a problem. The route is looked up again,
 * since nothing that points into a program can move with the upload.
 */
static void end_upload(fk_ctx *ctx, const fk_http_problem *problem, bool body_follows)
{
    struct upload *upload = take_upload(fk_state(ctx));
    fk_http_request request = *FK_AS(fk_http_request, upload->head);
    struct match match = { 0 };

    if (!problem)
        problem = find(&match, fk_config(ctx), &request);
    if (!problem)
        problem = call_with_query(ctx, &request, &match, &upload->form);
    request.body_follows = body_follows;
    if (problem)
        send_problem(ctx, &request, problem, NULL);
    end_match(&match);
    free_upload(upload);
}

static void add_to_upload(fk_ctx *ctx, fk_bytes data, bool last)
{
    struct router *router = fk_state(ctx);
    const fk_http_problem *problem = fk__upload_add(router->upload, data, last);

    if (problem || last)
        end_upload(ctx, problem, !last);
}

static const fk_http_problem *start_upload(fk_ctx *ctx, const fk_http_request *request,
                                           const fk_upload_options *options)
{
    struct router *router = fk_state(ctx);
    const fk_http_problem *problem =
        new_upload(router) ? fk__upload_start(router->upload, request, options) : web_no_memory();

    if (problem)
        free_upload(take_upload(router));
    else if (!request->body_follows)
        add_to_upload(ctx, request->body, true);
    return problem;
}

/* The handler. */

static const fk_http_problem *dispatch(fk_ctx *ctx, const fk_http_request *request,
                                       const struct match *match)
{
    const fk_route *route = &match->entry->route;

    if (!route->serve) {
        fk_http_request next = passed_on(request, match->entry);
        if (request->body_follows)
            ((struct router *)fk_state(ctx))->body = BODY_PASSED_ON;
        fk_fire_read(ctx, FK_MSG(fk_http_request, &next));
        return NULL;
    }
    if (route->upload)
        return start_upload(ctx, request, route->upload);
    if (request->body_follows) {
        fk_log(FK_LOG_ERROR, "router: the route \"%s\" needs a whole body, but gets a streamed one",
               route->pattern);
        WEB_REFUSE(500, "the server streams a body that its route needs whole");
    }
    return route->form ? call_with_form(ctx, request, match)
                       : call_with_query(ctx, request, match, NULL);
}

__attribute__((noinline)) static void read_request(fk_ctx *ctx, const fk_http_request *request)
{
    const fk_http_problem *problem;
    struct match match;

    if (route(ctx, request, &match) && (problem = dispatch(ctx, request, &match)))
        send_problem(ctx, request, problem, NULL);
    end_match(&match);
}

__attribute__((noinline)) static void read_other(fk_ctx *ctx, fk_msg msg)
{
    struct router *router = fk_state(ctx);
    const fk_http_chunk *chunk = FK_AS(fk_http_chunk, msg);

    if (!chunk) {
        fk_fire_read(ctx, msg);
    } else if (router->body == BODY_UPLOADED) {
        add_to_upload(ctx, chunk->data, chunk->last);
    } else if (router->body == BODY_PASSED_ON) {
        router->body = chunk->last ? BODY_DROPPED : BODY_PASSED_ON;
        fk_fire_read(ctx, msg);
    }
}

/* The usual request needs nothing but a call of its route. */
static void on_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = msg.body;
    const fk_route *usual;
    fk_bytes params[FK_ROUTE_MAX_PARAMS];

    if (msg.type != &fk_http_request_type)
        read_other(ctx, msg);
    else if (request->query.len == 0 && !request->body_follows &&
             (usual = fk__route_table_guess(fk_config(ctx), request, params)))
        call(ctx, request, usual, params, &no_fields, NULL);
    else
        read_request(ctx, request);
}

/* A body has yet to come. It is refused now if it can be, and otherwise read as its route wants. */
static void read_head(fk_ctx *ctx, const fk_http_request *head, const struct route_entry *entry)
{
    const fk_http_problem *problem;

    if (!entry->route.serve) {
        fk_http_request next = passed_on(head, entry);
        fk_fire_event(ctx, FK_MSG(fk_http_request, &next));
    } else if (entry->route.upload && (problem = fk__upload_check(head, entry->route.upload))) {
        send_problem(ctx, head, problem, NULL);
    } else if (entry->route.upload) {
        fk_http_stream_body(ctx, head->id);
    }
}

static void on_event(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *head = FK_AS(fk_http_request, event);
    struct match match;

    if (!head) {
        fk_fire_event(ctx, event);
        return;
    }
    if (route(ctx, head, &match))
        read_head(ctx, head, match.entry);
    end_match(&match);
}

static int on_added(fk_ctx *ctx, const void *table)
{
    (void)ctx;
    return table ? 0 : -ENOMEM;
}

static void on_removed(fk_ctx *ctx)
{
    free_upload(take_upload(fk_state(ctx)));
}

static int on_save(fk_ctx *ctx, fk_buf *state)
{
    const struct router *router = fk_state(ctx);

    fk_save_number(state, router->body);
    return router->upload ? fk__upload_save(router->upload, state) : 0;
}

/* The program that takes over may have other routes. */
static void resume_upload(fk_ctx *ctx, struct upload *upload)
{
    static const fk_http_problem gone = { 503, "the route of the upload has been changed" };
    struct match match;
    const fk_http_problem *problem =
        find(&match, fk_config(ctx), FK_AS(fk_http_request, upload->head));

    upload->options = !problem && match.entry ? match.entry->route.upload : NULL;
    end_match(&match);
    if (!upload->options)
        end_upload(ctx, problem ? problem : &gone, true);
}

static int on_restore(fk_ctx *ctx, fk_bytes state)
{
    struct router *router = fk_state(ctx);
    fk_saved saved = { .rest = state };
    uint64_t body = fk_restore_number(&saved);
    int err = body > BODY_UPLOADED ? -EPROTO : 0;

    if (body == BODY_UPLOADED)
        err = new_upload(router) ? fk__upload_restore(router->upload, &saved) : -ENOMEM;
    else if (body == BODY_PASSED_ON)
        router->body = BODY_PASSED_ON;
    if (err || !fk_restored_all(&saved))
        return err ? err : -EPROTO;
    if (router->upload)
        resume_upload(ctx, router->upload);
    return 0;
}

static const fk_handler handler = {
    .name = "router",
    .state_size = sizeof(struct router),
    .on_added = on_added,
    .on_removed = on_removed,
    .on_read = on_read,
    .on_event = on_event,
    .on_save = on_save,
    .on_restore = on_restore,
    .state_version = ROUTER_STATE_VERSION,
};

fk_stage fk_router(const fk_route *routes)
{
    return (fk_stage){ .handler = &handler, .cfg = routes ? fk_route_table_of(routes) : NULL };
}

/* What a route's function calls. */

fk_bytes fk_route_param(const fk_route_request *request, const char *name)
{
    fk_bytes rest = fk_text(request->route->pattern), segment;
    const fk_bytes *param = request->params;

    for (fk_split(&rest, '/', &segment); rest.len > 0;) {
        fk_split(&rest, '/', &segment);
        bool is_named = fk_starts_with(segment, FK_LIT(":"));
        if (!is_named && !fk_equal(segment, FK_LIT("*")))
            continue;
        if (fk_equal(fk_skip(segment, is_named), fk_text(name)))
            return *param;
        param++;
    }
    assert(false && "the route has a parameter of that name");
    return FK_LIT("");
}

fk_bytes fk_route_cookie(const fk_route_request *request, const char *name)
{
    if (request->cookies->count == 0)
        fk_form_from_cookies(request->cookies, request->http);
    return fk_form_value(request->cookies, name);
}

void fk_route_redirect(fk_ctx *ctx, const fk_route_request *request, const char *location,
                       const fk_cookie *cookie)
{
    uint32_t id = request->http->id;
    fk_set_cookie set = { 0 };
    int err = cookie ? fk_cookie_format(&set, cookie) : 0;
    fk_http_header headers[] = { { FK_LIT("Location"), fk_text(location) }, set.header };

    if (err == -E2BIG)
        fk_http_respond_error(ctx, id, 400, "the cookie is too long");
    else if (err == -EINVAL)
        fk_http_respond_error(ctx, id, 500, "the cookie's name, path or domain is not valid");
    else if (err)
        fk_http_respond_error(ctx, id, 503, web_no_memory()->cause);
    else
        fk_http_respond(ctx, &(fk_http_response){ id, 303, .headers = headers,
                                                  .header_count = cookie ? 2 : 1 });
}
