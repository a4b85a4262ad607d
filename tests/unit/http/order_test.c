/* Pipelined requests: the order of answers, and the caps on what waits. */
#include "tests/unit/http/fixture.h"

#include <fyke/buf.h>

enum { WINDOW = 64, MIB = 1024 * 1024 };

static void feed_requests(size_t count)
{
    while (count--)
        feed(GET("/"));
}

static void answer_with_size(uint32_t id, size_t size)
{
    fk_buf body = { 0 };
    memset(fk_buf_reserve(&body, size), 'x', size);
    fk_buf_commit(&body, size);
    respond((fk_http_response){ .id = id, .body = fk_buf_bytes(&body) });
    fk_buf_clear(&body);
}

static void answers_in_any_order_leave_in_the_order_of_the_requests(void **state)
{
    (void)state;
    enum { TOTAL = 1000 };
    static struct record expected;
    bool answered[TOTAL + 1] = { false };
    uint64_t seed = 7;
    char text[64];

    feed_requests(TOTAL);
    for (uint32_t oldest = 1; oldest <= TOTAL;) {
        assert_int_equal(rig.requests, oldest + WINDOW > TOTAL ? TOTAL : oldest + WINDOW - 1);
        uint32_t id = oldest + (uint32_t)random_below(&seed, rig.requests + 1 - oldest);
        snprintf(text, sizeof text, "%04u", id);
        if (!answered[id])
            answer(id, text);
        answered[id] = true;
        for (; oldest <= TOTAL && answered[oldest]; oldest++) {
            snprintf(text, sizeof text, OK("Content-Length: 4\r\n") "%04u", oldest);
            note(&expected, fk_text(text));
        }
        assert_output(take(&expected));
    }
}

static void a_stream_keeps_its_place_between_other_answers(void **state)
{
    (void)state;
    feed_requests(3);
    answer(3, "c");
    respond((fk_http_response){ .id = 2, .body_follows = true });
    send_chunk(2, "x", false);
    assert_output("");
    answer(1, "a");
    assert_output(ANSWER("a") OK(CHUNKED) "1\r\nx\r\n");
    send_chunk(2, "", true);
    assert_output("0\r\n\r\n" ANSWER("c"));
}

static void an_interim_response_waits_for_its_turn(void **state)
{
    (void)state;
    feed_requests(2);
    respond((fk_http_response){ .id = 2, .status = 103 });
    answer(2, "b");
    answer(1, "a");
    assert_output(ANSWER("a") "HTTP/1.1 103 Early Hints\r\n\r\n" ANSWER("b"));
}

static void no_request_is_started_behind_a_stream(void **state)
{
    (void)state;
    feed(GET("/"));
    respond((fk_http_response){ .id = 1, .body_follows = true });
    feed(GET("/"));
    assert_int_equal(rig.requests, 1);
    send_chunk(1, "", true);
    assert_int_equal(rig.requests, 2);
}

static void stray_and_repeated_messages_are_dropped(void **state)
{
    (void)state;
    feed_requests(2);
    answer(0, "x");
    answer(3, "x");
    answer(2 + WINDOW, "x");
    send_chunk(1, "x", true);
    answer(2, "b");
    answer(2, "x");
    answer(1, "a");
    answer(1, "x");
    assert_output(ANSWER("a") ANSWER("b"));
}

static void a_closing_response_is_the_last(void **state)
{
    (void)state;
    feed_requests(3);
    answer(3, "c");
    respond((fk_http_response){ .id = 2, .body = FK_LIT("b"), .close = true });
    feed(GET("/"));
    answer(1, "a");
    assert_output(ANSWER("a") LAST_ANSWER("b"));
    assert_int_equal(rig.requests, 3);
    assert_true(is_closed());
}

static void reading_pauses_while_much_is_held(void **state)
{
    (void)state;
    feed("GET / HTTP/1.1\r\nHost: h\r\n\r\nHEAD / HTTP/1.1\r\nHost: h\r\n\r\n");
    answer_with_size(2, MIB);
    feed(GET("/"));
    assert_int_equal(rig.requests, 2);
    assert_true(fk_is_paused(rig.app));
    answer(1, "a");
    assert_int_equal(rig.requests, 3);
}

static void a_response_that_finds_too_much_held_becomes_a_503(void **state)
{
    (void)state;
    feed(GET("/") "HEAD / HTTP/1.1\r\nHost: h\r\n\r\n" GET("/") GET("/"));
    answer_with_size(2, 32 * MIB);
    answer(3, "c");
    answer(4, "d");
    answer(1, "a");
    assert_refused_after(ANSWER("a") OK("Content-Length: 33554432\r\n"), 503,
                         "too much output is waiting for an earlier response");
}

static void end_the_stream(void)
{
    rig.on_write = NULL;
    fk_http_chunk chunk = { .id = 1, .data = FK_LIT("b"), .last = true };
    fk_write(rig.app, FK_MSG(fk_http_chunk, &chunk));
    fk_close(rig.app);
}

/* As when a write crosses the high water mark, and the application hears of it at once. */
static void a_write_from_inside_a_write_waits_for_it(void **state)
{
    (void)state;
    static char body[0x1000 + 1];
    static char expected[sizeof body + 100];
    memset(body, 'a', sizeof body - 1);
    feed(GET("/"));
    rig.on_write = end_the_stream;
    respond((fk_http_response){ .id = 1, .body = fk_text(body), .body_follows = true });
    snprintf(expected, sizeof expected, OK(CHUNKED) "1000\r\n%s\r\n1\r\nb\r\n0\r\n\r\n", body);
    assert_output(expected);
    assert_true(is_closed());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(answers_in_any_order_leave_in_the_order_of_the_requests),
        HTTP_TEST(a_stream_keeps_its_place_between_other_answers),
        HTTP_TEST(an_interim_response_waits_for_its_turn),
        HTTP_TEST(no_request_is_started_behind_a_stream),
        HTTP_TEST(stray_and_repeated_messages_are_dropped),
        HTTP_TEST(a_closing_response_is_the_last),
        HTTP_TEST(reading_pauses_while_much_is_held),
        HTTP_TEST(a_response_that_finds_too_much_held_becomes_a_503),
        HTTP_TEST(a_write_from_inside_a_write_waits_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
