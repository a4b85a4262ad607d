/* The codec across a move to another worker. */
#include "tests/unit/http/fixture.h"

#include <fyke/migration.h>

#include <errno.h>

static void move(void)
{
    assert_int_equal(fk_embedded_move(rig.channel, NULL), 0);
    rig.app = fk_pipeline_find(fk_embedded_head(rig.channel), "app");
}

static void converse(bool streaming, bool moving)
{
    static const char requests[] =
        GET("/a?b") "\r\n" POST("Content-Length: 5\r\n" EXPECT) "hello" POST(
            CHUNKED "X: y\r\n") "3;e=f\r\nabc\r\n2\r\nde\r\n0\r\nT: u\r\n\r\n"
                                "HEAD / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n";

    connect_with((fk_http_options){ .stream_bodies = streaming });
    for (size_t i = 0; i < strlen(requests); i++) {
        feed_bytes(fk_view(requests + i, 1));
        if (moving)
            move();
    }
    for (uint32_t id = 1; id <= 4; id++) {
        answer(id, "a");
        if (moving)
            move();
    }
    assert_int_equal(rig.requests, 4);
}

static void a_move_after_every_byte_changes_nothing(void **state)
{
    (void)state;
    for (int streaming = 0; streaming < 2; streaming++) {
        converse(streaming, false);
        char *input = strdup(take(&rig.input));
        char *output = strdup(take_output());
        converse(streaming, true);
        assert_input(input);
        assert_output(output);
        free(input);
        free(output);
    }
}

static void a_streamed_response_goes_on_and_so_do_the_requests_behind_it(void **state)
{
    (void)state;
    feed(GET("/"));
    respond((fk_http_response){ .id = 1, .body = FK_LIT("a"), .body_follows = true });
    feed(GET("/"));
    move();
    assert_int_equal(rig.requests, 1);

    send_chunk(1, "b", true);
    answer(2, "c");
    assert_output(OK(CHUNKED) "1\r\na\r\n1\r\nb\r\n0\r\n\r\n" ANSWER("c"));
}

static void a_last_request_is_still_the_last(void **state)
{
    (void)state;
    feed(POST(CLOSE));
    move();
    answer(1, "a");
    assert_output(LAST_ANSWER("a"));
    assert_true(is_closed());
}

static void a_response_that_waits_for_its_turn_delays_the_move(void **state)
{
    (void)state;
    feed(GET("/") GET("/"));
    answer(2, "b");
    assert_int_equal(fk_embedded_move(rig.channel, NULL), -EAGAIN);
    answer(1, "a");
    move();
    assert_output(ANSWER("a") ANSWER("b"));
}

static void a_move_buys_a_slow_client_no_time(void **state)
{
    (void)state;
    feed("GET /");
    advance(FK_SECONDS(29));
    move();
    assert_false(is_closed());
    advance(FK_SECONDS(1));
    assert_refused(408, "the headers took too long to arrive");
}

static void a_state_with_more_open_requests_than_there_can_be_is_refused(void **state)
{
    (void)state;
    const fk_handler *codec = fk_http_server(NULL).handler;
    fk_ctx *ctx = fk_pipeline_find(rig.app, "http");
    fk_buf saved = { 0 };

    assert_int_equal(codec->on_save(ctx, &saved), 0);
    fk_store_le(saved.start + 2 * sizeof(uint64_t), sizeof(uint64_t), 1000); /* the next id */
    assert_int_equal(codec->on_restore(ctx, fk_buf_bytes(&saved)), -EPROTO);
    fk_buf_clear(&saved);

    fk_close(rig.app);
    assert_output("");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(a_move_after_every_byte_changes_nothing),
        HTTP_TEST(a_streamed_response_goes_on_and_so_do_the_requests_behind_it),
        HTTP_TEST(a_last_request_is_still_the_last),
        HTTP_TEST(a_response_that_waits_for_its_turn_delays_the_move),
        HTTP_TEST(a_move_buys_a_slow_client_no_time),
        HTTP_TEST(a_state_with_more_open_requests_than_there_can_be_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
