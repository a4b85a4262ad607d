/* The bytes of a response, given its request. */
#include "tests/unit/http/fixture.h"

#include <errno.h>

#define HEADER(name, value) (&(fk_http_header){ FK_LIT(name), FK_LIT(value) })
#define GET_1_0(fields) "GET / HTTP/1.0\r\n" fields "\r\n"
#define KEEP_ALIVE "Connection: keep-alive\r\n"

static void a_small_response_is_one_write(void **state)
{
    (void)state;
    feed(GET("/"));
    respond((fk_http_response){ .id = 1,
                                .status = 404,
                                .content_type = "text/plain",
                                .headers = HEADER("A", "b\tc"),
                                .header_count = 1,
                                .body = FK_LIT("gone") });
    assert_output("HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nA: b\tc\r\n"
                  "Content-Length: 4\r\n\r\ngone");
    assert_int_equal(rig.writes, 1);
}

static void a_status_without_a_phrase_keeps_its_space(void **state)
{
    (void)state;
    feed(GET("/"));
    respond((fk_http_response){ .id = 1, .status = 599 });
    assert_output("HTTP/1.1 599 \r\nContent-Length: 0\r\n\r\n");
}

static void fields_and_bodies_of_any_size_come_out_whole(void **state)
{
    (void)state;
    static char text[2200];
    static char expected[5000];
    for (size_t len = 0; len < sizeof text - 1; len++) {
        text[len] = (char)('a' + len % 26);
        fk_http_header field = { FK_LIT("A"), fk_text(text) };
        feed(GET("/"));
        respond((fk_http_response){
            .id = (uint32_t)len + 1, .headers = &field, .header_count = 1, .body = fk_text(text) });
        snprintf(expected, sizeof expected, OK("A: %s\r\nContent-Length: %zu\r\n") "%s", text,
                 len + 1, text);
        assert_output(expected);
    }
}

static void the_answer_to_head_has_the_framing_but_no_body(void **state)
{
    (void)state;
    feed("HEAD / HTTP/1.1\r\nHost: h\r\n\r\nHEAD / HTTP/1.1\r\nHost: h\r\n\r\n" GET("/"));
    answer(3, "c");
    respond((fk_http_response){ .id = 2, .body = FK_LIT("b"), .body_follows = true });
    send_chunk(2, "held", false);
    answer(1, "abc");
    send_chunk(2, "late", true);
    assert_output(OK("Content-Length: 3\r\n") OK(CHUNKED) ANSWER("c"));
}

static void some_statuses_never_have_a_body(void **state)
{
    (void)state;
    feed(GET("/") GET("/") GET("/"));
    respond((fk_http_response){ .id = 1, .status = 204, .body = FK_LIT("x") });
    respond((fk_http_response){ .id = 2, .status = 304, .body_follows = true });
    respond((fk_http_response){ .id = 3, .status = 205, .body = FK_LIT("x") });
    assert_output("HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 304 Not Modified\r\n\r\n"
                  "HTTP/1.1 205 Reset Content\r\nContent-Length: 0\r\n\r\n");
}

static void a_streamed_response_is_chunked_and_only_its_last_chunk_ends_it(void **state)
{
    (void)state;
    feed(GET("/"));
    respond((fk_http_response){ .id = 1, .body = FK_LIT("a"), .body_follows = true });
    send_chunk(1, "", false);
    send_chunk(1, "abcdefghijklmnopqrstuvwxyz", false);
    send_chunk(1, "z", true);
    send_chunk(1, "late", true);
    assert_output(OK(CHUNKED) "1\r\na\r\n1a\r\nabcdefghijklmnopqrstuvwxyz\r\n1\r\nz\r\n0\r\n\r\n");
    assert_false(is_closed());
}

static void http_1_0_closes_unless_it_asks_not_to(void **state)
{
    (void)state;
    rig.on_request = answer_at_once;
    feed(GET_1_0("Connection: Keep-Alive\r\n") GET_1_0("") GET("/"));
    assert_output(OK("Content-Length: 1\r\n" KEEP_ALIVE) "a" LAST_ANSWER("a"));
    assert_true(is_closed());
}

static void a_stream_to_http_1_0_is_ended_by_the_close(void **state)
{
    (void)state;
    feed(GET_1_0(KEEP_ALIVE));
    respond((fk_http_response){ .id = 1, .body = FK_LIT("a"), .body_follows = true });
    assert_false(is_closed());
    send_chunk(1, "b", true);
    assert_output(OK(CLOSE) "ab");
    assert_true(is_closed());
}

static void interim_responses_precede_the_final_one_but_not_in_http_1_0(void **state)
{
    (void)state;
    feed(GET("/") GET_1_0(""));
    for (uint32_t id = 1; id <= 2; id++) {
        respond((fk_http_response){
            .id = id, .status = 103, .headers = HEADER("Link", "</a>"), .header_count = 1 });
        answer(id, "a");
    }
    assert_output("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" ANSWER("a") LAST_ANSWER("a"));
}

static void other_messages_pass_through(void **state)
{
    (void)state;
    fk_write_bytes(rig.app, FK_LIT("raw"));
    assert_output("raw");
}

static void bare_bytes_do_not_get_into_a_response(void **state)
{
    (void)state;
    feed(GET("/"));
    respond((fk_http_response){ .id = 1, .body_follows = true });
    assert_output(OK(CHUNKED));
    fk_write_bytes(rig.app, FK_LIT("raw"));
    fk_embedded_advance(rig.channel, 0);
    assert_output("");
    assert_int_equal(fk_embedded_next_error(rig.channel), -EINVAL);
}

static void an_invalid_response_becomes_a_500_and_the_connection_goes_on(void **state)
{
    (void)state;
    const fk_http_response invalid[] = {
        { .status = 99 },
        { .status = 600 },
        { .status = -1 },
        { .status = 101 },
        { .content_type = "a\r\nSet-Cookie: b" },
        { .header_count = 1, .headers = HEADER("A", "b\r\n\r\nHTTP/1.1 200 OK") },
        { .header_count = 1, .headers = HEADER("A", "b\nc"), .body_follows = true },
        { .header_count = 1, .headers = HEADER("A", "b\0c") },
        { .header_count = 1, .headers = HEADER("A: b\r\nC", "d") },
        { .header_count = 1, .headers = HEADER("", "a") },
        { .header_count = 1, .headers = HEADER("content-LENGTH", "0") },
        { .header_count = 1, .headers = HEADER("Transfer-Encoding", "chunked") },
        { .header_count = 1, .headers = HEADER("Connection", "close") },
        { .header_count = 1, .headers = HEADER("Date", "today") },
    };
    for (uint32_t i = 0; i < COUNT(invalid); i++) {
        fk_http_response response = invalid[i];
        response.id = i + 1;
        feed(GET("/"));
        respond(response);
        assert_output("HTTP/1.1 500 Internal Server Error\r\nContent-Type: application/json\r\n"
                      "Content-Length: 61\r\n\r\n"
                      "{\"error\":\"the server made a response that is not valid HTTP\"}");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(a_small_response_is_one_write),
        HTTP_TEST(a_status_without_a_phrase_keeps_its_space),
        HTTP_TEST(fields_and_bodies_of_any_size_come_out_whole),
        HTTP_TEST(the_answer_to_head_has_the_framing_but_no_body),
        HTTP_TEST(some_statuses_never_have_a_body),
        HTTP_TEST(a_streamed_response_is_chunked_and_only_its_last_chunk_ends_it),
        HTTP_TEST(http_1_0_closes_unless_it_asks_not_to),
        HTTP_TEST(a_stream_to_http_1_0_is_ended_by_the_close),
        HTTP_TEST(interim_responses_precede_the_final_one_but_not_in_http_1_0),
        HTTP_TEST(other_messages_pass_through),
        HTTP_TEST(bare_bytes_do_not_get_into_a_response),
        HTTP_TEST(an_invalid_response_becomes_a_500_and_the_connection_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
