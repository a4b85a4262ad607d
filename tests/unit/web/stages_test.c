/* The stages for CORS and server-sent events. */
#include "tests/unit/web/service.h"

#include <fyke/cors.h>
#include <fyke/router.h>
#include <fyke/sse.h>

#include <errno.h>

#define FROM(origin) "Origin: " origin "\r\n"
#define ALLOWS(origin) "Access-Control-Allow-Origin: " origin "\r\n"
#define PREFLIGHT "Access-Control-Request-Method: PUT\r\nAccess-Control-Request-Headers: x-a\r\n"

static void answer(fk_ctx *ctx, const fk_route_request *request)
{
    fk_http_respond(ctx, &(fk_http_response){ .id = request->http->id });
}

static void leave_open(fk_ctx *ctx, const fk_route_request *request)
{
    (void)ctx, (void)request;
}

static void start_stream(fk_ctx *ctx, const fk_route_request *request)
{
    fk_sse_start(ctx, request->http);
}

static const char *origins[] = { "https://a", "https://b", "*" };
static fk_cors_options cors;
static fk_stage stages[5];

static void connect_with(fk_cors_options given)
{
    static const fk_http_options codec = { .max_body = 10,
                                           .error_headers = fk_cors_error_headers,
                                           .error_fields = fk_cors_error_fields };
    cors = given;
    stages[0] = fk_http_server(&codec);
    stages[1] = fk_cors(&cors);
    stages[2] = fk_sse(NULL);
    stages[3] = fk_router(FK_ROUTES({ "/now", .serve = answer }, { "/later", .serve = leave_open },
                                    { "/events", .serve = start_stream }));
    connect_to(stages);
}

static const char *respond(fk_http_response response)
{
    fk_embedded_write(channel, FK_MSG(fk_http_response, &response));
    return output();
}

static void only_listed_origins_are_allowed(void **state)
{
    (void)state;
    connect_with((fk_cors_options){ { origins, 2 }, .expose = "ETag", .credentials = true });
    assert_contains(
        ask_with("GET /now", FROM("https://b"), ""),
        "Vary: Origin\r\n" ALLOWS("https://b") "Access-Control-Allow-Credentials: true\r\n"
                                               "Access-Control-Expose-Headers: ETag\r\n");
    assert_contains(ask_with("GET /none", FROM("https://a"), ""), ALLOWS("https://a"));
    assert_contains(ask_with("GET /now", FROM("https://a.evil"), ""), "OK\r\nVary: Origin\r\nDate");
    assert_contains(ask("GET /now"), "OK\r\nVary: Origin\r\nDate");
    assert_contains(ask_with("PUT /now", FROM("https://a"), "a body that is too long"),
                    ALLOWS("https://a"));

    connect_with((fk_cors_options){ { origins, 3 }, .credentials = true });
    assert_contains(ask_with("GET /now", FROM("https://c"), ""), ALLOWS("*") "Date");
    connect_with((fk_cors_options){ 0 });
    assert_contains(ask_with("OPTIONS /now", FROM("https://a") PREFLIGHT, ""), "OK\r\nDate");
}

static void a_preflight_is_answered_by_the_stage(void **state)
{
    (void)state;
    connect_with((fk_cors_options){ .origins = { origins, 1 } });
    assert_contains(ask_with("OPTIONS /now", FROM("https://a") PREFLIGHT, ""),
                    "204 No Content\r\nCache-Control: no-store\r\n" ALLOWS(
                        "https://a") "Access-Control-Allow-Methods: PUT\r\n"
                                     "Access-Control-Allow-Headers: x-a\r\n");
    assert_refused(ask_with("OPTIONS /now", FROM("https://b") PREFLIGHT, ""), 403, "origin");
    assert_int_equal(status_of(ask_with("OPTIONS /now", FROM("https://a"), "")), 200);

    connect_with((fk_cors_options){
        { origins, 1 }, .methods = "GET", .headers = "x-b", .refusal = "say \"please\"" });
    assert_refused(ask_with("OPTIONS /now", FROM("https://b") PREFLIGHT, ""), 403,
                   "say \\\"please\\\"");
    assert_contains(ask_with("OPTIONS /now", FROM("https://a") PREFLIGHT, ""),
                    "Methods: GET\r\nAccess-Control-Allow-Headers: x-b\r\n");
}

static void a_listed_origin_wins_over_a_star_before_it(void **state)
{
    static const char *star_first[] = { "*", "https://a" };

    (void)state;
    connect_with((fk_cors_options){ { star_first, 2 }, .credentials = true });
    assert_contains(ask_with("GET /now", FROM("https://a"), ""),
                    ALLOWS("https://a") "Access-Control-Allow-Credentials: true\r\n");
}

static void a_preflight_with_a_body_is_answered_at_its_head(void **state)
{
    (void)state;
    connect_with((fk_cors_options){ .origins = { origins, 1 } });
    send_head("OPTIONS /now", FROM("https://a") PREFLIGHT, 1);
    assert_contains(output(), "Access-Control-Allow-Methods: PUT\r\n");
    assert_null(fk_embedded_head(channel)); /* as after any answer that leaves a body unread */
}

static void late_responses_get_their_own_origins_after_a_move(void **state)
{
    fk_http_header many[40];

    (void)state;
    for (size_t i = 0; i < COUNT(many); i++)
        many[i] = (fk_http_header){ FK_LIT("A"), FK_LIT("b") };
    connect_with((fk_cors_options){ .origins = { origins, 2 } });
    for (int i = 0; i < 2; i++) {
        ask_with("GET /later", FROM("https://b"), "");
        ask_with("GET /later", FROM("https://a"), "");
    }
    assert_contains(respond((fk_http_response){ .id = 1 }), ALLOWS("https://b"));

    cors.origins.count = 1;
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_contains(
        respond((fk_http_response){ .id = 2, .headers = many, .header_count = COUNT(many) }),
        ALLOWS("https://a"));
    assert_null(strstr(respond((fk_http_response){ .id = 3 }), "Allow-Origin"));

    fk_http_header own = { FK_LIT("Access-Control-Allow-Origin"), FK_LIT("x") };
    assert_contains(respond((fk_http_response){ .id = 4, .headers = &own, .header_count = 1 }),
                    "OK\r\n" ALLOWS("x") "Date");
}

static void without_memory_a_request_gets_a_503_that_the_page_can_read(void **state)
{
    const fk_http_header origin = { FK_LIT("Origin"), FK_LIT("https://a") };
    fk_http_request request = { .id = 1,
                                .method = FK_LIT("GET"),
                                .path = FK_LIT("/now"),
                                .headers = &origin,
                                .header_count = 1 };

    (void)state;
    connect_with((fk_cors_options){ .origins = { origins, 1 } });
    ask("GET /later");
    fail_allocation(1);
    fk_fire_read(fk_pipeline_find(fk_embedded_head(channel), "http"),
                 FK_MSG(fk_http_request, &request));
    assert_true(allocation_has_failed());
    fk_embedded_advance(channel, 0);

    const char *response = output();
    assert_refused(response, 503, "memory");
    assert_contains(response, ALLOWS("https://a"));
    assert_int_equal(status_of(ask("GET /now")), 200);
}

static void a_stage_that_comes_late_can_be_told_of_a_request(void **state)
{
    (void)state;
    connect_with((fk_cors_options){ .origins = { origins, 1 } });
    fk_ctx *head = fk_embedded_head(channel);
    fk_pipeline_remove(head, "cors");
    ask_with("GET /later", FROM("https://a"), "");
    ask_with("GET /later", FROM("https://b"), "");
    assert_int_equal(fk_cors_admit(head, 1, FK_LIT("https://a")), -ENOENT);

    assert_int_equal(fk_pipeline_add_after(head, "http", fk_cors(&cors)), 0);
    assert_int_equal(fk_cors_admit(head, 1, FK_LIT("https://a")), 0);
    assert_int_equal(fk_cors_admit(head, 2, FK_LIT("https://b")), 0);
    assert_contains(respond((fk_http_response){ .id = 1 }), ALLOWS("https://a"));
    assert_null(strstr(respond((fk_http_response){ .id = 2 }), "Allow-Origin"));
}

static void open_stream(void)
{
    connect_with((fk_cors_options){ .origins = { origins, 1 } });
    const char *head = ask_with("GET /events", FROM("https://a"), "");
    assert_contains(head, "Content-Type: text/event-stream\r\n");
    assert_contains(head, ALLOWS("https://a"));
}

/* Returns the chunk's data, and its CRLF. */
static const char *send(fk_msg msg)
{
    fk_embedded_write(channel, msg);
    const char *chunk = output();
    return *chunk ? strchr(chunk, '\n') + 1 : "";
}

static void no_text_forges_an_event(void **state)
{
    fk_sse_event event = { .data = FK_LIT(" a\r\n\nevent: b\r"),
                           .name = FK_LIT("n"),
                           .id = FK_LIT("7"),
                           .retry = FK_SECONDS(2) };
    fk_msg kept;

    (void)state;
    open_stream();
    assert_int_equal(fk_msg_keep(&kept, FK_MSG(fk_sse_event, &event)), 0);
    assert_string_equal(send(kept), "event: n\nid: 7\nretry: 2000\n"
                                    "data:  a\ndata: \ndata: event: b\ndata: \n\n\r\n");
    fk_msg_drop(&kept);

    event.id = FK_LIT("7\ndata: x");
    capture_log();
    const char *sent = send(FK_MSG(fk_sse_event, &event));
    assert_contains(captured_log(), "line break");
    assert_string_equal(sent, "");
}

static void a_stream_moves_and_beats_while_it_is_silent(void **state)
{
    fk_bytes data = FK_LIT("a");

    (void)state;
    open_stream();
    fk_embedded_advance(channel, FK_SECONDS(10));
    assert_int_equal(fk_embedded_move(channel, NULL), 0);
    assert_string_equal(send(FK_MSG(fk_bytes, &data)), "data: a\n\n\r\n");
    fk_embedded_advance(channel, FK_SECONDS(14));
    assert_string_equal(output(), "");
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_string_equal(output(), "3\r\n:\n\n\r\n");
}

static void an_adopted_stream_beats_between_chunks_until_the_last(void **state)
{
    fk_http_chunk chunk = { .id = 1, .data = FK_LIT("data: a\n\n") };

    (void)state;
    connect_with((fk_cors_options){ 0 });
    ask("GET /later");
    fk_ctx *end = fk_pipeline_end(fk_embedded_head(channel));
    fk_sse_respond(end, 1, NULL, 0);
    assert_int_equal(status_of(output()), 200);
    for (int i = 0; i < 2; i++) {
        fk_sse_adopt(end, 1);
        fk_embedded_advance(channel, FK_SECONDS(7));
        assert_string_equal(send(FK_MSG(fk_http_chunk, &chunk)), "data: a\n\n\r\n");
    }
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_string_equal(output(), "3\r\n:\n\n\r\n");

    chunk.last = true;
    assert_contains(send(FK_MSG(fk_http_chunk, &chunk)), "0\r\n\r\n");
    fk_fire_drain(fk_pipeline_find(end, "cors"));
    fk_embedded_advance(channel, FK_SECONDS(15));
    assert_string_equal(output(), "");
    assert_int_equal(status_of(ask("GET /now")), 200);
}

static void hang_up(fk_ctx *ctx)
{
    fk_fire_event(ctx, FK_MSG(fk_hangup, &(fk_hangup){ 0 }));
}

static void a_stream_ends_whole_and_takes_its_channel_along(void **state)
{
    void (*const endings[])(fk_ctx *) = { fk_close, fk_fire_drain, hang_up };

    (void)state;
    for (size_t i = 0; i < COUNT(endings); i++) {
        open_stream();
        endings[i](fk_embedded_head(channel));
        fk_embedded_advance(channel, 0);
        assert_string_equal(output(), "0\r\n\r\n");
        assert_null(fk_embedded_head(channel));
    }
    connect_with((fk_cors_options){ 0 });
    assert_string_equal(body_of(ask("HEAD /events")), "");
    assert_null(fk_embedded_head(channel));
}

static void a_channel_has_one_stream(void **state)
{
    (void)state;
    connect_with((fk_cors_options){ 0 });
    ask("GET /later");
    ask("GET /events");
    ask("GET /events");
    assert_contains(respond((fk_http_response){ .id = 1 }), "text/event-stream");
    fk_close(fk_embedded_head(channel));
    fk_embedded_advance(channel, 0);
    assert_contains(output(), "already has an event stream");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(only_listed_origins_are_allowed, disconnect),
        cmocka_unit_test_teardown(a_preflight_is_answered_by_the_stage, disconnect),
        cmocka_unit_test_teardown(a_listed_origin_wins_over_a_star_before_it, disconnect),
        cmocka_unit_test_teardown(a_preflight_with_a_body_is_answered_at_its_head, disconnect),
        cmocka_unit_test_teardown(late_responses_get_their_own_origins_after_a_move, disconnect),
        cmocka_unit_test_teardown(without_memory_a_request_gets_a_503_that_the_page_can_read,
                                  disconnect),
        cmocka_unit_test_teardown(a_stage_that_comes_late_can_be_told_of_a_request, disconnect),
        cmocka_unit_test_teardown(no_text_forges_an_event, disconnect),
        cmocka_unit_test_teardown(a_stream_moves_and_beats_while_it_is_silent, disconnect),
        cmocka_unit_test_teardown(an_adopted_stream_beats_between_chunks_until_the_last,
                                  disconnect),
        cmocka_unit_test_teardown(a_stream_ends_whole_and_takes_its_channel_along, disconnect),
        cmocka_unit_test_teardown(a_channel_has_one_stream, disconnect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
