/* How connections end: by request, half-close, drain, close and deadline. */
#include "tests/unit/http/fixture.h"

#include <errno.h>

#define TRUNCATED 400, "the input ended in the middle of a request"
#define ABANDONED 503, "the server closed the connection before it had an answer"

static void assert_ended_with(const char *output)
{
    assert_output(output);
    assert_true(is_closed());
}

static void assert_closes_after_exactly(fk_time time)
{
    advance(time - 1);
    assert_false(is_closed());
    advance(1);
    assert_true(is_closed());
}

/* More requests than the codec reads ahead, all of which must be answered. */
static void check_backlog_survives(void (*event)(fk_ctx *ctx))
{
    for (int i = 0; i < 200; i++)
        feed(GET("/"));
    fire(event);
    for (uint32_t id = 1; id < 200; id++) {
        answer(id, "a");
        assert_output(ANSWER("a"));
    }
    answer(200, "z");
    assert_ended_with(LAST_ANSWER("z"));
}

static void nothing_is_read_after_a_request_that_asks_to_close(void **state)
{
    (void)state;
    feed(POST("Connection: TE , Close\r\n") GET("/"));
    answer(1, "a");
    assert_ended_with(LAST_ANSWER("a"));
    assert_int_equal(rig.requests, 1);
}

static void a_half_close_closes_an_idle_connection(void **state)
{
    (void)state;
    feed("\r\n");
    fire(fk_fire_input_end);
    assert_ended_with("");
}

static void a_half_close_waits_for_every_answer(void **state)
{
    (void)state;
    check_backlog_survives(fk_fire_input_end);
}

static void a_half_close_inside_a_request_is_refused(void **state)
{
    (void)state;
    const char *starts[] = { "G", POST("Content-Length: 2\r\n") "a", POST(CHUNKED) "0\r\n" };
    for (size_t i = 0; i < COUNT(starts); i++) {
        connect_plainly(NULL);
        feed(GET("/"));
        feed(starts[i]);
        fire(fk_fire_input_end);
        answer(1, "a");
        assert_refused_after(ANSWER("a"), TRUNCATED);
    }
}

static void a_drain_closes_a_connection_between_requests(void **state)
{
    (void)state;
    feed(GET("/"));
    answer(1, "a");
    fire(fk_fire_drain);
    assert_closes_after_exactly(FK_SECONDS(1));
    assert_ended_with(ANSWER("a"));
}

static void a_drain_answers_a_request_that_was_on_its_way(void **state)
{
    (void)state;
    rig.on_request = answer_at_once;
    feed(GET("/"));
    fire(fk_fire_drain);
    feed(GET("/"));
    assert_ended_with(ANSWER("a") LAST_ANSWER("a"));
}

static void a_drain_waits_a_second_for_a_first_request(void **state)
{
    (void)state;
    fire(fk_fire_drain);
    assert_closes_after_exactly(FK_SECONDS(1));

    connect_plainly(NULL);
    fire(fk_fire_drain);
    feed("GET / HT");
    advance(FK_SECONDS(2));
    feed("TP/1.1\r\nHost: h\r\n\r\n");
    answer(1, "a");
    assert_ended_with(LAST_ANSWER("a"));
}

static void a_drain_answers_all_that_was_read(void **state)
{
    (void)state;
    check_backlog_survives(fk_fire_drain);
}

static void a_drain_at_any_point_lets_the_request_finish(void **state)
{
    (void)state;
    fk_bytes request = FK_LIT(POST(CHUNKED) "1\r\na\r\n0\r\n\r\n");
    for (size_t cut = 1; cut < request.len; cut++) {
        connect_plainly(NULL);
        rig.on_request = answer_at_once;
        feed(GET("/"));
        feed_bytes(fk_slice(request, 0, cut));
        fire(fk_fire_drain);
        feed_bytes(fk_skip(request, cut));
        assert_ended_with(ANSWER("a") LAST_ANSWER("a"));
    }
}

static void a_drain_does_not_wait_for_what_follows_an_empty_line(void **state)
{
    (void)state;
    rig.on_request = answer_at_once;
    feed(POST("Content-Length: 1\r\n"));
    fire(fk_fire_drain);
    feed("a\r\n");
    assert_ended_with(ANSWER("a"));
}

static void a_drain_lets_a_stream_finish(void **state)
{
    (void)state;
    feed(GET("/"));
    respond((fk_http_response){ .id = 1, .body_follows = true });
    fire(fk_fire_drain);
    send_chunk(1, "", true);
    assert_ended_with(OK(CHUNKED) "0\r\n\r\n");
}

static void a_close_sends_what_is_written_and_refuses_the_rest(void **state)
{
    (void)state;
    feed(GET("/") GET("/") GET("/"));
    answer(2, "b");
    fk_close(rig.app);
    advance(0);
    assert_refused_after("HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
                         "Content-Length: 68\r\n\r\n{\"error\":\"the server closed the connection "
                         "before it had an answer\"}" ANSWER("b"),
                         ABANDONED);
}

static void close_at_once(const fk_http_request *request)
{
    (void)request;
    fk_close(rig.app);
}

static void the_application_can_close_from_any_callback(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++) {
        connect_with((fk_http_options){ .stream_bodies = i == 2 });
        *(i == 0 ? &rig.on_head : &rig.on_request) = close_at_once;
        feed(POST(CHUNKED) "1\r\na\r\n0\r\n\r\n" GET("/"));
        assert_refused(ABANDONED);
    }
}

static void an_error_of_the_socket_is_passed_on(void **state)
{
    (void)state;
    fk_fail(rig.app, -ENOMEM);
    advance(0);
    assert_int_equal(fk_embedded_next_error(rig.channel), -ENOMEM);
}

static void remove_codec(const fk_http_request *request)
{
    (void)request;
    fk_pipeline_remove(rig.app, "app");
    fk_pipeline_remove(rig.app, "http");
}

static void a_removed_codec_hands_on_the_bytes_after_the_request(void **state)
{
    (void)state;
    rig.on_request = remove_codec;
    feed(GET("/") "\r\nanother protocol");
    const fk_bytes *rest = FK_AS(fk_bytes, fk_embedded_next_read(rig.channel));
    assert_true(rest && fk_equal(*rest, FK_LIT("\r\nanother protocol")));
    advance(FK_SECONDS(100));
    assert_false(is_closed());
}

static void idle_time_counts_from_the_last_answer(void **state)
{
    (void)state;
    assert_closes_after_exactly(FK_SECONDS(75));

    connect_plainly(NULL);
    feed(GET("/"));
    advance(FK_SECONDS(1000));
    answer(1, "a");
    assert_closes_after_exactly(FK_SECONDS(75));
    assert_output(ANSWER("a"));
}

static void trickling_does_not_extend_the_time_for_a_head(void **state)
{
    (void)state;
    advance(FK_SECONDS(70));
    feed("GET /");
    advance(FK_SECONDS(20));
    feed(" HTTP/1.1\r\nHost: h\r\n");
    assert_closes_after_exactly(FK_SECONDS(10));
    assert_refused(408, "the headers took too long to arrive");
}

static void only_each_16_kib_restarts_the_timeout_of_an_aggregated_body(void **state)
{
    (void)state;
    static const char piece[1024];
    feed(POST("Content-Length: 20000\r\n"));
    advance(FK_SECONDS(29));
    for (int i = 0; i < 16; i++)
        feed_bytes(fk_view(piece, sizeof piece));
    advance(FK_SECONDS(29));
    feed("a");
    assert_closes_after_exactly(FK_SECONDS(1));
    assert_refused(408, "the body stopped arriving");
}

static void each_read_restarts_the_timeout_of_a_streamed_body(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .stream_bodies = true });
    feed(POST("Content-Length: 9\r\n"));
    for (int i = 0; i < 5; i++) {
        advance(FK_SECONDS(29));
        feed("a");
    }
    assert_closes_after_exactly(FK_SECONDS(30));
    assert_refused(408, "the body stopped arriving");
}

static void a_client_is_not_timed_while_it_waits_for_an_answer(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .body_timeout = FK_SECONDS(5) });
    feed(GET("/") POST(CHUNKED EXPECT));
    advance(FK_SECONDS(1000));
    answer(1, "a");
    assert_closes_after_exactly(FK_SECONDS(5));
    assert_refused_after(ANSWER("a") CONTINUE, 408, "the body stopped arriving");
}

static void a_timeout_can_be_turned_off(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .head_timeout = FK_NEVER });
    feed("G");
    advance(FK_SECONDS(100000));
    assert_false(is_closed());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(nothing_is_read_after_a_request_that_asks_to_close),
        HTTP_TEST(a_half_close_closes_an_idle_connection),
        HTTP_TEST(a_half_close_waits_for_every_answer),
        HTTP_TEST(a_half_close_inside_a_request_is_refused),
        HTTP_TEST(a_drain_closes_a_connection_between_requests),
        HTTP_TEST(a_drain_answers_a_request_that_was_on_its_way),
        HTTP_TEST(a_drain_waits_a_second_for_a_first_request),
        HTTP_TEST(a_drain_answers_all_that_was_read),
        HTTP_TEST(a_drain_at_any_point_lets_the_request_finish),
        HTTP_TEST(a_drain_does_not_wait_for_what_follows_an_empty_line),
        HTTP_TEST(a_drain_lets_a_stream_finish),
        HTTP_TEST(a_close_sends_what_is_written_and_refuses_the_rest),
        HTTP_TEST(the_application_can_close_from_any_callback),
        HTTP_TEST(an_error_of_the_socket_is_passed_on),
        HTTP_TEST(a_removed_codec_hands_on_the_bytes_after_the_request),
        HTTP_TEST(idle_time_counts_from_the_last_answer),
        HTTP_TEST(trickling_does_not_extend_the_time_for_a_head),
        HTTP_TEST(only_each_16_kib_restarts_the_timeout_of_an_aggregated_body),
        HTTP_TEST(each_read_restarts_the_timeout_of_a_streamed_body),
        HTTP_TEST(a_client_is_not_timed_while_it_waits_for_an_answer),
        HTTP_TEST(a_timeout_can_be_turned_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
