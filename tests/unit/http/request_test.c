/* What is accepted as a request, what is refused, and the limits. */
#include "tests/unit/http/corpus.h"

static void feed_repeated(const char *text, size_t count)
{
    while (count--)
        feed(text);
}

static void valid_requests_reach_the_application(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(accepted); i++) {
        connect_plainly(NULL);
        feed(accepted[i].request);
        assert_input(accepted[i].seen);
        assert_false(is_closed());
    }
}

static void invalid_requests_are_refused_with_their_cause(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(refused); i++) {
        connect_plainly(NULL);
        feed(refused[i].request);
        assert_refused(refused[i].status, refused[i].cause);
        assert_input("");
    }
}

static void an_error_response_follows_earlier_answers_and_nothing_follows_it(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(refused); i++) {
        connect_plainly(NULL);
        feed(GET("/1"));
        feed(refused[i].request);
        feed(GET("/3"));
        assert_output("");
        answer(1, "a");
        assert_refused_after(ANSWER("a"), refused[i].status, refused[i].cause);
        assert_input("GET /1 [Host=h] <>");
    }
}

static void a_nul_byte_is_refused_anywhere_in_a_head(void **state)
{
    (void)state;
    for (size_t i = 0; i < strlen(GET("/path")); i++) {
        char request[] = GET("/path");
        request[i] = '\0';
        connect_plainly(NULL);
        feed_bytes(fk_view(request, sizeof request - 1));
        assert_memory_equal(take_output(), "HTTP/1.1 400 ", 13);
        assert_input("");
    }
}

static void an_error_response_to_head_has_no_body(void **state)
{
    (void)state;
    feed("HEAD / HTTP/1.1\r\n\r\n");
    assert_output("HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\n"
                  "Content-Length: 27\r\n" CLOSE "\r\n");
}

static void a_target_may_reach_its_limit_and_is_refused_as_it_passes_it(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .max_target = 4 });
    feed(GET("/abc") "GET /abcd");
    answer(1, "a");
    assert_refused_after(ANSWER("a"), 414, "the request target is too long");
}

static void fields_may_reach_their_limit_and_are_refused_as_they_pass_it(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .max_head = strlen("Host: h\r\n") });
    feed(GET("/") "GET / HTTP/1.1\r\nHost: abcd");
    answer(1, "a");
    assert_refused_after(ANSWER("a"), 431, "the headers are too large");
}

static void a_request_may_have_a_hundred_fields(void **state)
{
    (void)state;
    rig.on_request = answer_at_once;
    for (size_t others = 99; others <= 100; others++) {
        feed("GET / HTTP/1.1\r\nHost: h\r\n");
        feed_repeated("A: b\r\n", others);
        feed("\r\n");
    }
    assert_refused_after(ANSWER("a"), 431, "there are too many headers");
}

static void a_body_may_reach_its_limit_in_either_framing(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .max_body = 3 });
    rig.on_request = answer_at_once;
    feed(POST("Content-Length: 3\r\n") "abc");
    feed(POST(CHUNKED) "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n");
    feed(POST(CHUNKED) "2\r\nab\r\n2\r\n");
    assert_refused_after(ANSWER("a") ANSWER("a"), TOO_LARGE);
}

static void chunk_lines_and_trailers_cannot_go_on_for_ever(void **state)
{
    (void)state;
    feed(POST(CHUNKED) "1;");
    feed_repeated("a", 1023);
    assert_refused(400, "a chunk's size and extensions are too long");

    connect_with((fk_http_options){ .max_head = 100 });
    feed(POST(CHUNKED) "0\r\n");
    feed_repeated("A: b\r\n", 26);
    assert_refused(431, "the trailers are too large");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(valid_requests_reach_the_application),
        HTTP_TEST(invalid_requests_are_refused_with_their_cause),
        HTTP_TEST(an_error_response_follows_earlier_answers_and_nothing_follows_it),
        HTTP_TEST(a_nul_byte_is_refused_anywhere_in_a_head),
        HTTP_TEST(an_error_response_to_head_has_no_body),
        HTTP_TEST(a_target_may_reach_its_limit_and_is_refused_as_it_passes_it),
        HTTP_TEST(fields_may_reach_their_limit_and_are_refused_as_they_pass_it),
        HTTP_TEST(a_request_may_have_a_hundred_fields),
        HTTP_TEST(a_body_may_reach_its_limit_in_either_framing),
        HTTP_TEST(chunk_lines_and_trailers_cannot_go_on_for_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
