/* Which route takes a request, what it is given, and what the router answers itself. */
#include "tests/unit/web/service.h"

#include <fyke/router.h>

/* Answers with the pattern, each parameter in brackets, and then the query and the form. */
static void describe(fk_ctx *ctx, const fk_route_request *request)
{
    const fk_bytes *param = request->params;
    fk_buf body = { 0 };

    fk_buf_put(&body, fk_text(request->route->pattern));
    for (const char *each = request->route->pattern; *each; each++)
        if (each[0] == '/' && (each[1] == ':' || each[1] == '*'))
            fk_buf_printf(&body, " <%s>", string_of(*param++));
    put_form(&body, request->query);
    put_form(&body, request->form);
    fk_http_respond(ctx,
                    &(fk_http_response){ .id = request->http->id, .body = fk_buf_bytes(&body) });
    fk_buf_clear(&body);
}

static void show_by_name(fk_ctx *ctx, const fk_route_request *request)
{
    char body[256];

    snprintf(body, sizeof body, "%s %s %s %s", string_of(fk_route_param(request, "*")),
             string_of(fk_route_param(request, "b")), string_of(fk_route_cookie(request, "user")),
             string_of(fk_route_cookie(request, "none")));
    fk_http_respond(ctx, &(fk_http_response){ .id = request->http->id, .body = fk_text(body) });
}

/* The stage after the router streams a body, and answers with the path and the body. */
static void next_read(fk_ctx *ctx, fk_msg msg)
{
    const fk_http_request *request = FK_AS(fk_http_request, msg);

    if (request)
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id,
                                                  .body = request->path,
                                                  .body_follows = request->body_follows });
    else
        fk_write(ctx, msg);
}

static void next_event(fk_ctx *ctx, fk_msg event)
{
    const fk_http_request *head = FK_AS(fk_http_request, event);

    assert_string_equal(string_of(head->path), "/x");
    fk_http_stream_body(ctx, head->id);
}

static const fk_handler next = { .on_read = next_read,
                                 .on_event = next_event,
                                 .on_save = fk_save_nothing };

static const fk_route routes[] = {
    { "GET /", .serve = describe },
    { "GET /users", .serve = describe },
    { "POST /users", .serve = describe, .form = true },
    { "GET /users/:id", .serve = describe },
    { "DELETE /users/:id", .serve = describe },
    { "GET /users/me", .serve = describe },
    { "GET /users/:id/notes/:note", .serve = describe },
    { "GET /files/*", .serve = describe },
    { "HEAD /files/big", .serve = describe },
    { "/any", .serve = describe },
    { "PUT /any", .serve = describe },
    { "GET /caf\xc3\xa9", .serve = describe },
    { "GET /named/:a/:b/*", .serve = show_by_name },
    { .pattern = "GET /kept/*" },
    { "/cut/:version/*", .strip = true },
    { .pattern = NULL },
};

static fk_stage stages[4];

static int connect_router(void **state)
{
    (void)state;
    stages[0] = fk_http_server(NULL);
    stages[1] = fk_router(routes);
    stages[2].handler = &next;
    connect_to(stages);
    return 0;
}

static void the_most_specific_route_takes_a_request(void **state)
{
    static const char *const cases[][2] = {
        { "GET /", "GET /" },
        { "GET /users/7", "GET /users/:id <7>" },
        { "GET /users/me", "GET /users/me" },
        { "GET /users/m", "GET /users/:id <m>" },
        { "GET /users/men", "GET /users/:id <men>" },
        { "DELETE /users/me", "DELETE /users/:id <me>" },
        { "GET /users/me/notes/1", "GET /users/:id/notes/:note <me> <1>" },
        { "GET /files/", "GET /files/* <>" },
        { "GET /files/a/b.c", "GET /files/* <a/b.c>" },
        { "GET /files/big", "GET /files/* <big>" },
        { "PATCH /any", "/any" },
        { "PUT /any", "PUT /any" },
        { "GET /%75sers/%6De", "GET /users/me" },
        { "GET /caf%C3%A9", "GET /caf\xc3\xa9" },
        { "GET /users/a%2Fb+%25", "GET /users/:id <a/b+%>" },
        { "GET /users/...", "GET /users/:id <...>" },
        { "GET /users?a=1+2&&b&a=%26", "GET /users[a=1 2][b=][a=&]" },
        { "GET /kept/a%20b", "/kept/a%20b" },
        { "GET /c%75t/v1/a%2Fb/c", "/a%2Fb/c" },
        { "GET /cut/v1/", "/" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_string_equal(body_of(ask(cases[i][0])), cases[i][1]);
}

/* Text and parameters are read by words, so each length and each position takes its own way. */
static void each_byte_of_a_path_counts(void **state)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz";

    (void)state;
    for (int len = 1; len < (int)sizeof letters; len++) {
        char pattern[64], start[96], param[64];

        snprintf(pattern, sizeof pattern, "GET /%.*s/:id", len, letters);
        connect_to(FK_PIPELINE(fk_http_server(NULL),
                               fk_router(FK_ROUTES({ pattern, .serve = describe }))));
        snprintf(start, sizeof start, "GET /%.*s/%.*s", len, letters, len, letters);
        snprintf(param, sizeof param, "<%.*s>", len, letters);
        assert_contains(ask(start), param);

        for (char *at = start + strlen("GET /"); *at; at++) {
            bool is_text = at <= start + strlen("GET /") + len;
            char right = *at;

            *at = '-';
            assert_int_equal(status_of(ask(start)), is_text ? 404 : 200);
            *at = '/';
            assert_int_equal(status_of(ask(start)), right == '/' ? 200 : 404);
            *at = '%';
            assert_null(strchr(strchrnul(body_of(ask(start)), '<'), '%'));
            *at = right;
        }
    }
}

static void get_serves_head_unless_that_has_a_route(void **state)
{
    (void)state;
    const char *response = ask("HEAD /users");
    assert_contains(response, "Content-Length: 10\r\n");
    assert_string_equal(body_of(response), "");
    assert_contains(ask("HEAD /files/big"), "Content-Length: 15\r\n");
}

static void the_router_answers_what_no_route_takes(void **state)
{
    static const char *const missing[] = { "GET /user",    "GET /users/", "GET /users/7/",
                                           "GET /files",   "GET //",      "GET /users%2F7",
                                           "OPTIONS /none" };

    (void)state;
    for (size_t i = 0; i < COUNT(missing); i++)
        assert_refused(ask(missing[i]), 404, "nothing at this path");
    assert_refused(ask("POST /users/me"), 405, "method");
    assert_contains(ask("POST /users/me"), "Allow: GET, HEAD, DELETE, OPTIONS\r\n");
    assert_contains(ask("OPTIONS /users"), "204 No Content\r\nAllow: GET, HEAD, POST, OPTIONS\r\n");
}

static void bad_input_is_refused_with_its_cause(void **state)
{
    static const char form[] = "Content-Type: application/x-www-form-urlencoded; charset=x\r\n";

    (void)state;
    assert_refused(ask("GET /users/%4"), 400, "a % in the path");
    assert_refused(ask("GET /users/%00"), 400, "NUL");
    assert_refused(ask("GET /users/.."), 400, "..");
    assert_refused(ask("GET /users/..%2Fa"), 400, "..");
    assert_refused(ask("GET /files/a/../b"), 400, "..");
    assert_refused(ask("GET /files/a/%2e%2E"), 400, "..");
    assert_refused(ask("GET /users?q=100%"), 400, "a % in the query");
    assert_refused(ask_with("POST /users", form, "a=%zz"), 400, "a % in the form");
    assert_refused(ask_with("POST /users", "Content-Type: text/plain\r\n", "a"), 415,
                   "Content-Type");
    assert_string_equal(body_of(ask_with("POST /users?q", form, "a=b")), "POST /users[q=][a=b]");
}

static void a_body_for_no_route_is_refused_before_it_is_sent(void **state)
{
    (void)state;
    send_head("POST /none", "Expect: 100-continue\r\n", 1000);
    assert_refused(output(), 404, "nothing");
}

static void parameters_and_cookies_are_found_by_name(void **state)
{
    (void)state;
    assert_string_equal(body_of(ask_with("GET /named/1/2/3/4", "Cookie: user=a%20b\r\n", "")),
                        "3/4 2 a b ");
}

static void redirect(fk_ctx *ctx, const fk_route_request *request)
{
    fk_cookie cookie = { string_of(fk_route_param(request, "*")), .value = request->http->body };

    fk_route_redirect(ctx, request, "/home", *cookie.name ? &cookie : NULL);
}

static void a_redirect_can_set_a_cookie(void **state)
{
    char too_long[FK_COOKIE_MAX_SIZE] = { 0 };

    (void)state;
    memset(too_long, 'a', sizeof too_long - 1);
    connect_to(
        FK_PIPELINE(fk_http_server(NULL), fk_router(FK_ROUTES({ "/*", .serve = redirect }))));
    assert_contains(ask("POST /"), "303 See Other\r\nLocation: /home\r\nDate");
    assert_contains(ask_with("POST /a", "", "b;"), "/home\r\nSet-Cookie: a=b%3B; Path=/;");
    assert_refused(ask_with("POST /a", "", too_long), 400, "too long");
    assert_refused(ask("POST /a;b"), 500, "not valid");
}

static void the_next_stage_can_stream_a_body_across_a_move(void **state)
{
    (void)state;
    send_head("PUT /cut/v1/x", "", 4);
    fk_embedded_feed(channel, FK_LIT("ab"));
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    fk_embedded_feed(channel, FK_LIT("cd"));
    assert_string_equal(body_of(output()), "2\r\n/x\r\n2\r\nab\r\n2\r\ncd\r\n0\r\n\r\n");
}

static void a_function_is_never_given_half_a_body(void **state)
{
    (void)state;
    connect_to(FK_PIPELINE(fk_http_server(&(fk_http_options){ .stream_bodies = true }),
                           fk_router(routes)));
    capture_log();
    const char *response = ask_with("PUT /any", "", "body");
    assert_contains(captured_log(), "\"PUT /any\" needs a whole body");
    assert_refused(response, 500, "streams");
}

static void equal_tables_are_compiled_once(void **state)
{
    char pattern[] = "GET /a";
    const fk_route *table = FK_ROUTES({ pattern, .serve = describe });
    fk_stage first = fk_router(table);

    (void)state;
    assert_ptr_equal(fk_router(FK_ROUTES({ "GET /a", .serve = describe })).cfg, first.cfg);
    pattern[5] = 'b';
    assert_ptr_not_equal(fk_router(table).cfg, first.cfg);
    connect_to(FK_PIPELINE(fk_http_server(NULL), first));
    assert_string_equal(body_of(ask("GET /a")), "GET /a");
}

static void compile(void *route)
{
    fk_router(FK_ROUTES({ "GET /:taken", .serve = describe }, *(fk_route *)route));
}

static void a_bad_table_names_its_fault(void **state)
{
    (void)state;
    assert_aborts(compile, &(fk_route){ .pattern = "GET users" }, "is not like");
    assert_aborts(compile, &(fk_route){ .pattern = "/*/a" }, "goes on after its *");
    assert_aborts(compile, &(fk_route){ .pattern = "/*.css" }, "not a whole segment");
    assert_aborts(compile, &(fk_route){ .pattern = "/:" }, "needs a name");
    assert_aborts(compile, &(fk_route){ .pattern = "/a?b" }, "has a query");
    assert_aborts(compile, &(fk_route){ .pattern = "GET /:other" }, "the same requests");
    assert_aborts(compile, &(fk_route){ "/a", .form = true }, "needs a function");
    assert_aborts(compile, &(fk_route){ "/a", .strip = true }, "only with a *");
}

/* A route's rank for a request by the header's rules, as text that sorts the best first, or NULL.
 */
static const char *rank(const char *pattern, const char *method, fk_bytes path, char *out)
{
    fk_bytes rest = fk_text(strchr(pattern, '/')), wanted, segment;
    bool is_exact = strncmp(pattern, method, strlen(method)) == 0;
    bool more_pattern = true, more_path = true;
    char *end = out;

    if (!is_exact && pattern[0] != '/')
        return NULL;
    while (more_pattern && more_path) {
        more_pattern = fk_split(&rest, '/', &wanted);
        more_path = fk_split(&path, '/', &segment);
        bool is_rest = fk_equal(wanted, FK_LIT("*")), is_param = fk_equal(wanted, FK_LIT(":p"));
        if (!is_rest && (is_param ? segment.len == 0 : !fk_equal(wanted, segment)))
            return NULL;
        *end++ = (char)('0' + 2 * is_rest + is_param);
        more_path &= !is_rest;
    }
    sprintf(end, "%d", !is_exact);
    return more_pattern || more_path ? NULL : out;
}

static void put_random_path(uint64_t *seed, char *out, size_t word_count)
{
    static const char *const words[] = { "a", "ab", "abcdefghi", "abcdxfghi", "", ":p", ":p", "*" };

    for (size_t left = 1 + random_below(seed, 3); left > 0 && !strchr(out, '*'); left--)
        sprintf(out + strlen(out), "/%s", words[random_below(seed, word_count)]);
}

static void random_tables_agree_with_a_linear_search(void **state)
{
    static const char *const methods[] = { "GET ", "PUT ", "" };
    uint64_t seed = 1;
    size_t matches = 0;

    (void)state;
    for (int round = 0; round < 100; round++) {
        char patterns[30][64] = { { 0 } };
        fk_route table[COUNT(patterns) + 1] = { { 0 } };
        size_t count = 0;

        for (size_t i = 0; i < COUNT(patterns); i++) {
            snprintf(patterns[i], sizeof *patterns, "%s", methods[random_below(&seed, 3)]);
            put_random_path(&seed, patterns[i], 8);
            size_t same = 0;
            while (strcmp(patterns[same], patterns[i]) != 0)
                same++;
            if (same == i)
                table[count++] = (fk_route){ patterns[i], .serve = describe };
        }
        connect_to(FK_PIPELINE(fk_http_server(NULL), fk_router(table)));

        for (int i = 0; i < 50; i++) {
            const char *method = methods[random_below(&seed, 2)], *best = NULL;
            char start[64], best_rank[16] = "9", each[16];

            snprintf(start, sizeof start, "%s", method);
            put_random_path(&seed, start, 6);
            for (const fk_route *route = table; route->pattern; route++) {
                if (rank(route->pattern, method, fk_text(start + 4), each) &&
                    strcmp(each, best_rank) < 0) {
                    memcpy(best_rank, each, sizeof each);
                    best = route->pattern;
                }
            }
            const char *response = ask(start);
            assert_int_equal(status_of(response) == 200, best != NULL);
            if (best) {
                const char *body = body_of(response), *params = strstr(body, " <");
                assert_string_equal(
                    string_of(fk_view(body, params ? (size_t)(params - body) : strlen(body))),
                    best);
                matches++;
            }
        }
    }
    assert_in_range(matches, 1000, 4900);
}

static void serve_without_memory(void *arg)
{
    fk_embedded *own;
    static const char request[] =
        "GET /named/%31/2/3?a=b HTTP/1.1\r\nHost: h\r\nCookie: user=u\r\n\r\n"
        "PUT /users HTTP/1.1\r\nHost: h\r\n\r\n";

    (void)arg;
    if (fk_embedded_new(&own, FK_PIPELINE(fk_http_server(NULL), fk_router(routes))) < 0)
        return;
    fk_embedded_feed(own, fk_text(request));
    const char *responses = string_of(fk_embedded_output(own));
    assert_true((strstr(responses, "3 2 u") && strstr(responses, "405")) ||
                allocation_has_failed());
    fk_embedded_free(own);
}

static void no_shortage_of_memory_leaks(void **state)
{
    (void)state;
    fail_each_allocation(serve_without_memory, NULL);
}

static void a_table_can_be_searched_without_the_stage(void **state)
{
    (void)state;
    const fk_route_table *table =
        fk_route_table_of(FK_ROUTES({ .pattern = "GET /a/*" }, { .pattern = "/a/b" }));

    assert_string_equal(fk_route_find(table, FK_LIT("PUT"), FK_LIT("/a/b"))->pattern, "/a/b");
    assert_string_equal(fk_route_find(table, FK_LIT("HEAD"), FK_LIT("/a/%62"))->pattern,
                        "GET /a/*");
    assert_string_equal(fk_route_find(table, FK_LIT("GET"), FK_LIT("/a/../%"))->pattern,
                        "GET /a/*");
    assert_null(fk_route_find(table, FK_LIT("PUT"), FK_LIT("/a/c")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_most_specific_route_takes_a_request, connect_router,
                                        disconnect),
        cmocka_unit_test_teardown(a_redirect_can_set_a_cookie, disconnect),
        cmocka_unit_test_teardown(each_byte_of_a_path_counts, disconnect),
        cmocka_unit_test_setup_teardown(get_serves_head_unless_that_has_a_route, connect_router,
                                        disconnect),
        cmocka_unit_test_setup_teardown(the_router_answers_what_no_route_takes, connect_router,
                                        disconnect),
        cmocka_unit_test_setup_teardown(bad_input_is_refused_with_its_cause, connect_router,
                                        disconnect),
        cmocka_unit_test_setup_teardown(a_body_for_no_route_is_refused_before_it_is_sent,
                                        connect_router, disconnect),
        cmocka_unit_test_setup_teardown(parameters_and_cookies_are_found_by_name, connect_router,
                                        disconnect),
        cmocka_unit_test_setup_teardown(the_next_stage_can_stream_a_body_across_a_move,
                                        connect_router, disconnect),
        cmocka_unit_test_setup_teardown(a_function_is_never_given_half_a_body, connect_router,
                                        disconnect),
        cmocka_unit_test(a_table_can_be_searched_without_the_stage),
        cmocka_unit_test_setup_teardown(equal_tables_are_compiled_once, connect_router, disconnect),
        cmocka_unit_test_setup_teardown(a_bad_table_names_its_fault, connect_router, disconnect),
        cmocka_unit_test_setup_teardown(random_tables_agree_with_a_linear_search, connect_router,
                                        disconnect),
        cmocka_unit_test_setup_teardown(no_shortage_of_memory_leaks, connect_router, disconnect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
