/* The opening handshake (RFC 6455, section 4.2), and its place among ordinary requests. */
#include "tests/unit/websocket/fixture.h"

#define KEY_OF(text) "Sec-WebSocket-Key: " text "\r\n"
#define ORIGIN(text) "Origin: " text "\r\n"
#define PROTOCOL(text) "Sec-WebSocket-Protocol: " text "\r\n"
#define AT(host, fields)                                                                           \
    "GET / HTTP/1.1\r\nHost: " host "\r\n" UPGRADE CONNECTION VERSION KEY fields "\r\n"

static const char *answer_to(const char *request, fk_ws_options options)
{
    connect_plainly(NULL);
    rig.options = options;
    feed(fk_text(request));
    return take(&output).ptr;
}

static int status_of(const char *response)
{
    return (int)strtol(response + strlen("HTTP/1.1 "), NULL, 10);
}

static void a_valid_handshake_is_accepted_in_any_spelling(void **state)
{
    (void)state;
    static const char *const requests[] = {
        HANDSHAKE(""),
        HANDSHAKE("Content-Length: 0\r\n"),
        HANDSHAKE("Sec-WebSocket-Extensions: permessage-deflate\r\n"),
        GET(KEY VERSION "upgrade: WebSocket\r\nCONNECTION: keep-alive, uPgRaDe\r\n"),
        GET("Upgrade: h2c\r\nUpgrade: other/1 ,\twebsocket\r\nConnection: x\r\n" CONNECTION KEY
            "sec-websocket-version:  13 \r\n"),
        "GET http://h.example/a?b HTTP/1.1\r\nHost: x\r\n" UPGRADE CONNECTION VERSION KEY "\r\n",
    };
    for (size_t i = 0; i < COUNT(requests); i++) {
        assert_string_equal(answer_to(requests[i], (fk_ws_options){ 0 }), SWITCHED(""));
        assert_null(fk_pipeline_find(app(), "http"));
    }
}

static void any_other_is_refused_with_its_cause(void **state)
{
    (void)state;
    static const struct {
        const char *request;
        int status;
        const char *part;
    } cases[] = {
        { GET(""), 426, "for WebSocket clients" },
        { GET("Upgrade: websockets\r\n" CONNECTION VERSION KEY), 426, UPGRADE },
        { "POST / HTTP/1.1\r\nHost: h\r\n" UPGRADE CONNECTION VERSION KEY "\r\n", 400, "GET" },
        { "GET / HTTP/1.0\r\nHost: h\r\nConnection: keep-alive\r\n" UPGRADE CONNECTION VERSION KEY
          "\r\n",
          400, "HTTP/1.1," },
        { "GET / HTTP/1.1\r\n" UPGRADE CONNECTION VERSION KEY "\r\n", 400, "Host" },
        { GET(UPGRADE VERSION KEY), 400, "Connection: Upgrade" },
        { HANDSHAKE("Connection: close\r\n"), 400, "Connection: Upgrade" },
        { HANDSHAKE("Content-Length: 1\r\n") "a", 400, "no body" },
        { GET(UPGRADE CONNECTION KEY), 400, "Version" },
        { HANDSHAKE(VERSION), 400, "Version" },
        { GET(UPGRADE CONNECTION KEY "Sec-WebSocket-Version: 8\r\n"), 426, VERSION },
        { GET(UPGRADE CONNECTION KEY "Sec-WebSocket-Version: 130\r\n"), 426, CONNECTION },
        { GET(UPGRADE CONNECTION VERSION), 400, "Key" },
        { HANDSHAKE(KEY), 400, "Key" },
        { GET(UPGRADE CONNECTION VERSION KEY_OF("dGhlIHNhbXBsZSBub25jZQ")), 400, "Key" },
        { GET(UPGRADE CONNECTION VERSION KEY_OF("dGhlIHNhbXBsZSBub25jZQA=")), 400, "Key" },
        { GET(UPGRADE CONNECTION VERSION KEY_OF("dGhlIHNhbXBsZSBub25j====")), 400, "Key" },
        { GET(UPGRADE CONNECTION VERSION KEY_OF("dGhlIHNhbX*sZSBub25jZQ==")), 400, "Key" },
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *answer = answer_to(cases[i].request, (fk_ws_options){ 0 });
        assert_int_equal(status_of(answer), cases[i].status);
        assert_contains(answer, cases[i].part);
        assert_int_equal(rig.closures, 0);
    }
}

static void only_the_servers_own_origin_is_allowed_by_default(void **state)
{
    (void)state;
    static const char *const allowed[] = {
        HANDSHAKE(ORIGIN("http://h.example")),
        HANDSHAKE(ORIGIN("https://H.Example")),
        HANDSHAKE(ORIGIN("https://h.example") "X-Forwarded-Proto: https\r\n"),
        AT("h.example:443", ORIGIN("https://h.example")),
        AT("h.example:80", ORIGIN("http://h.example")),
        AT("[::1]:9001", ORIGIN("http://[::1]:9001")),
    };
    static const char *const refused[] = {
        HANDSHAKE(ORIGIN("http://other.example")),
        HANDSHAKE(ORIGIN("http://h.example.other.example")),
        HANDSHAKE(ORIGIN("http://a.h.example")),
        HANDSHAKE(ORIGIN("http://h.example:8080")),
        HANDSHAKE(ORIGIN("http://h.example:443")),
        HANDSHAKE(ORIGIN("ftp://h.example")),
        HANDSHAKE(ORIGIN("h.example")),
        HANDSHAKE(ORIGIN("null")),
        HANDSHAKE(ORIGIN("")),
        HANDSHAKE(ORIGIN("http://h.example") ORIGIN("http://other.example")),
        HANDSHAKE(ORIGIN("http://h.example") "X-Forwarded-Proto: https\r\n"),
        AT("h.example:9001", ORIGIN("http://h.example")),
    };
    for (size_t i = 0; i < COUNT(allowed); i++)
        assert_int_equal(status_of(answer_to(allowed[i], (fk_ws_options){ 0 })), 101);
    for (size_t i = 0; i < COUNT(refused); i++)
        assert_int_equal(status_of(answer_to(refused[i], (fk_ws_options){ 0 })), 403);
}

static void listed_origins_are_allowed_too(void **state)
{
    (void)state;
    fk_ws_options some = { .origins = (const char *[]){ "http://a", "https://B:443/", NULL } };
    fk_ws_options all = { .origins = (const char *[]){ "*", NULL } };

    assert_int_equal(status_of(answer_to(HANDSHAKE(ORIGIN("http://a")), some)), 101);
    assert_int_equal(status_of(answer_to(HANDSHAKE(ORIGIN("https://b")), some)), 101);
    assert_int_equal(status_of(answer_to(HANDSHAKE(ORIGIN("http://h.example")), some)), 101);
    assert_int_equal(status_of(answer_to(HANDSHAKE(ORIGIN("http://b")), some)), 403);
    assert_int_equal(status_of(answer_to(HANDSHAKE(ORIGIN("null")), all)), 101);
}

static void the_subprotocol_is_the_best_that_was_offered_and_moves_along(void **state)
{
    (void)state;
    static const char *const protocols[] = { "v2", "v1", NULL };
    fk_ws_options options = { .protocols = protocols };

    assert_string_equal(answer_to(HANDSHAKE(PROTOCOL("V2, v11")), options), SWITCHED(""));
    assert_null(fk_ws_protocol(app()));
    assert_string_equal(answer_to(HANDSHAKE(PROTOCOL("v1") PROTOCOL("x, v2")), options),
                        SWITCHED(PROTOCOL("v2")));
    assert_int_equal(move(), 0);
    assert_string_equal(fk_ws_protocol(app()), "v2");

    rig.options.protocols = protocols + 1;
    assert_true(move() < 0);
    assert_frames("close(1001)");
    assert_true(is_closed());
}

static void check_the_query(fk_ctx *ctx, const fk_http_request *request)
{
    if (!fk_ws_is_requested(request))
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id });
    else if (fk_equal(request->query, FK_LIT("secret")))
        assert_true(fk_ws_accept(ctx, request));
    else
        fk_http_respond(ctx, &(fk_http_response){ .id = request->id, .status = 401 });
}

static void the_application_serves_http_and_refuses_whom_it_likes(void **state)
{
    (void)state;
    rig.on_request = check_the_query;
    feed(FK_LIT(GET("") HANDSHAKE("") GET(
        "") "GET /?secret HTTP/1.1\r\nHost: h\r\n" UPGRADE CONNECTION VERSION KEY "\r\n"));

    const char *rest = take(&output).ptr;
    for (const int *status = (int[]){ 200, 401, 200, 0 }; *status; status++) {
        assert_int_equal(status_of(rest), *status);
        rest = strstr(rest, "\r\n\r\n") + 4;
    }
    assert_string_equal(rest, SWITCHED(""));
}

static fk_msg waiting[2];

static void keep_for_later(fk_ctx *ctx, const fk_http_request *request)
{
    (void)ctx;
    assert_int_equal(fk_msg_keep(&waiting[request->id - 1], FK_MSG(fk_http_request, request)), 0);
}

static bool accept_later(uint32_t id)
{
    bool accepted = fk_ws_accept(app(), waiting[id - 1].body);
    fk_msg_drop(&waiting[id - 1]);
    return accepted;
}

static void an_upgrade_waits_its_turn_and_early_frames_wait_for_it(void **state)
{
    (void)state;
    rig.on_request = keep_for_later;
    put(&input, FK_LIT(GET("") HANDSHAKE("")));
    put_frame(TEXT, FK_LIT("early"));
    feed(take(&input));
    assert_null(waiting[1].type);
    assert_int_equal(move(), 0);

    assert_false(accept_later(1));
    advance(0);
    assert_int_equal(status_of(take(&output).ptr), 426);
    assert_int_equal(move(), 0);

    assert_true(accept_later(2));
    assert_output(SWITCHED(""));
    fk_ws_send_text(app(), FK_LIT("welcome"));
    advance(0);
    assert_frames("text(welcome) text(early)");
}

static void an_upgrade_is_refused_once_the_connection_is_ending(void **state)
{
    void (*const endings[])(fk_ctx *) = { fk_fire_input_end, fk_fire_drain };

    for (size_t i = 0; i < COUNT(endings); i++) {
        connect_plainly(state);
        rig.on_request = keep_for_later;
        feed(FK_LIT(HANDSHAKE("")));
        fire(endings[i]);
        assert_false(accept_later(1));
        advance(0);
        assert_int_equal(status_of(take(&output).ptr), 503);
        assert_true(is_closed());
    }
}

static void a_pipeline_that_lacks_a_stage_says_so(void **state)
{
    capture_log();
    fk_pipeline_remove(app(), "websocket");
    feed(FK_LIT(HANDSHAKE("")));
    assert_int_equal(status_of(take(&output).ptr), 500);
    assert_contains(captured_log(), "needs fk_ws_server()");

    connect_plainly(state);
    capture_log();
    fk_pipeline_remove(app(), "http");
    feed(FK_LIT(HANDSHAKE("")));
    assert_true(is_closed());
    assert_contains(captured_log(), "must follow the HTTP codec");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(a_valid_handshake_is_accepted_in_any_spelling),
        HTTP_TEST(any_other_is_refused_with_its_cause),
        HTTP_TEST(only_the_servers_own_origin_is_allowed_by_default),
        HTTP_TEST(listed_origins_are_allowed_too),
        HTTP_TEST(the_subprotocol_is_the_best_that_was_offered_and_moves_along),
        HTTP_TEST(the_application_serves_http_and_refuses_whom_it_likes),
        HTTP_TEST(an_upgrade_waits_its_turn_and_early_frames_wait_for_it),
        HTTP_TEST(an_upgrade_is_refused_once_the_connection_is_ending),
        HTTP_TEST(a_pipeline_that_lacks_a_stage_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
