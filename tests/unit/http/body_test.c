/* Request bodies: the head event, 100 Continue, and streaming. */
#include "tests/unit/http/fixture.h"

#define THREE "Content-Length: 3\r\n"
#define STREAMING ((fk_http_options){ .stream_bodies = true })

static void refuse(const fk_http_request *head)
{
    assert_true(head->body_follows);
    assert_non_null(fk_http_find_header(head, FK_LIT("host")));
    answer_at_once(head);
}

static void a_body_that_came_with_its_head_needs_no_event(void **state)
{
    (void)state;
    feed(POST(THREE) "abc");
    assert_int_equal(rig.heads, 0);
    assert_int_equal(rig.requests, 1);
}

static void a_later_body_is_announced_and_then_read_whole(void **state)
{
    (void)state;
    feed(POST(THREE) "a");
    assert_int_equal(rig.heads, 1);
    assert_input("");
    feed("bc");
    assert_input("POST / [Host=h] [Content-Length=3] <abc>");
}

static void an_answer_to_the_head_refuses_the_body(void **state)
{
    (void)state;
    rig.on_head = refuse;
    feed(GET("/") POST(THREE EXPECT));
    feed("abc" GET("/"));
    answer(1, "z");
    assert_output(ANSWER("z") LAST_ANSWER("a"));
    assert_int_equal(rig.requests, 1);
    assert_true(is_closed());
}

static void continue_waits_for_earlier_answers(void **state)
{
    (void)state;
    feed(GET("/") POST(THREE EXPECT));
    assert_output("");
    answer(1, "a");
    assert_output(ANSWER("a") CONTINUE);
    feed("abc");
    answer(2, "b");
    assert_output(ANSWER("b"));
}

static void continue_is_left_out_once_the_body_has_come(void **state)
{
    (void)state;
    feed(GET("/") POST(THREE EXPECT) "abc");
    answer(1, "a");
    answer(2, "b");
    assert_output(ANSWER("a") ANSWER("b"));
}

static void http_1_0_is_never_told_to_continue(void **state)
{
    (void)state;
    feed("POST / HTTP/1.0\r\n" THREE EXPECT "\r\n");
    assert_output("");
}

static void a_streamed_body_is_read_as_it_arrives(void **state)
{
    (void)state;
    connect_with(STREAMING);
    feed(POST(CHUNKED EXPECT));
    assert_output(CONTINUE);
    assert_input("POST / [Host=h] [Transfer-Encoding=chunked] [Expect=100-continue] <");
    feed("3\r\nab");
    assert_input("ab");
    feed("c\r\n0\r\n\r\n" GET("/"));
    assert_input("c>GET / [Host=h] <>");
    assert_int_equal(rig.heads, 0);
}

static void a_streamed_body_has_no_limit_and_obeys_a_pause(void **state)
{
    (void)state;
    connect_with(STREAMING);
    feed(POST("Content-Length: 1000000000000\r\n"));
    take(&rig.input);
    fk_pause(rig.app);
    feed("abc");
    advance(FK_SECONDS(100));
    assert_input("");
    fk_resume(rig.app);
    advance(0);
    assert_input("abc");
}

static void an_early_answer_to_a_streamed_body_keeps_the_connection(void **state)
{
    (void)state;
    connect_with(STREAMING);
    rig.on_request = answer_at_once;
    feed(POST(THREE));
    assert_output(ANSWER("a"));
    feed("abc" GET("/"));
    assert_output(ANSWER("a"));
    assert_false(is_closed());
}

static void an_answer_in_place_of_continue_closes(void **state)
{
    (void)state;
    connect_with(STREAMING);
    rig.on_request = answer_at_once;
    feed(POST(THREE EXPECT));
    assert_output(LAST_ANSWER("a"));
    assert_true(is_closed());
}

static void begin_stream(const fk_http_request *request)
{
    fk_http_respond(rig.app, &(fk_http_response){ .id = request->id, .body_follows = true });
}

static void both_bodies_can_stream_at_once(void **state)
{
    (void)state;
    connect_with(STREAMING);
    rig.on_request = begin_stream;
    feed(POST(THREE EXPECT));
    assert_output(CONTINUE OK(CHUNKED));
    take(&rig.input);
    feed("abc");
    assert_input("abc>");
    send_chunk(1, "x", true);
    assert_output("1\r\nx\r\n0\r\n\r\n");
    assert_false(is_closed());
}

static void a_bad_body_cuts_short_a_response_that_has_begun(void **state)
{
    (void)state;
    connect_with(STREAMING);
    rig.on_request = begin_stream;
    feed(POST(CHUNKED) "oops\r\n");
    assert_output(OK(CHUNKED));
    assert_true(is_closed());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(a_body_that_came_with_its_head_needs_no_event),
        HTTP_TEST(a_later_body_is_announced_and_then_read_whole),
        HTTP_TEST(an_answer_to_the_head_refuses_the_body),
        HTTP_TEST(continue_waits_for_earlier_answers),
        HTTP_TEST(continue_is_left_out_once_the_body_has_come),
        HTTP_TEST(http_1_0_is_never_told_to_continue),
        HTTP_TEST(a_streamed_body_is_read_as_it_arrives),
        HTTP_TEST(a_streamed_body_has_no_limit_and_obeys_a_pause),
        HTTP_TEST(an_early_answer_to_a_streamed_body_keeps_the_connection),
        HTTP_TEST(an_answer_in_place_of_continue_closes),
        HTTP_TEST(both_bodies_can_stream_at_once),
        HTTP_TEST(a_bad_body_cuts_short_a_response_that_has_begun),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
