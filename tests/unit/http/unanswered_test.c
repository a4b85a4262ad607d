/* Requests that no handler answers, once their client has stopped sending. */
#include "tests/unit/http/fixture.h"

#include <fyke/socket.h>

#define OVERDUE "the server took too long to answer"

static void wait_seconds(int seconds)
{
    while (seconds-- > 0)
        advance(FK_SECONDS(1));
}

static void hang_up(fk_ctx *head)
{
    fk_fire_event(head, FK_MSG(fk_hangup, &(fk_hangup){ 0 }));
}

static void deadline_begins_when_the_client_hangs_up(void **state)
{
    (void)state;
    feed(GET("/"));
    wait_seconds(1000);
    fire(fk_fire_input_end);
    wait_seconds(299);
    assert_output("");
    wait_seconds(1);
    assert_refused(504, OVERDUE);
}

static void each_answer_and_chunk_renews_it(void **state)
{
    (void)state;
    feed(GET("/") GET("/"));
    fire(fk_fire_input_end);
    wait_seconds(290);
    answer(1, "a");
    wait_seconds(290);
    respond((fk_http_response){ .id = 2, .body_follows = true });
    wait_seconds(290);
    send_chunk(2, "b", false);
    wait_seconds(290);
    assert_false(is_closed());
    wait_seconds(10);
    assert_output(ANSWER("a") OK(CHUNKED CLOSE) "1\r\nb\r\n");
    assert_true(is_closed());
}

static void it_holds_on_a_paused_channel(void **state)
{
    static const char *const inputs[] = { GET("/") GET("/"), POST("Content-Length: 9\r\n") "a" };

    (void)state;
    for (size_t i = 0; i < COUNT(inputs); i++) {
        connect_with((fk_http_options){ .stream_bodies = true });
        feed(inputs[i]);
        fk_pause(rig.app);
        fire(hang_up);
        wait_seconds(300);
        assert_refused(504, OVERDUE);
    }
}

static void it_can_be_turned_off(void **state)
{
    (void)state;
    connect_with((fk_http_options){ .answer_timeout = FK_NEVER });
    feed(GET("/"));
    fire(fk_fire_input_end);
    wait_seconds(1000);
    answer(1, "a");
    assert_output(LAST_ANSWER("a"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HTTP_TEST(deadline_begins_when_the_client_hangs_up),
        HTTP_TEST(each_answer_and_chunk_renews_it),
        HTTP_TEST(it_holds_on_a_paused_channel),
        HTTP_TEST(it_can_be_turned_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
