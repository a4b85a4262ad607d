/* A handler that writes while the channel is writable, and goes on after the close frame. */
#include "tests/unit/websocket/fixture.h"

static void write_while_writable(void)
{
    for (int count = 0; fk_is_writable(app()); count++) {
        assert_true(count < 100);
        fk_ws_send_text(app(), FK_LIT("late"));
    }
}

static void dropped_message_stops_its_writer_but_not_the_handshake(void **state)
{
    (void)state;
    fire(fk_fire_drain);
    write_while_writable();
    send_frame(PING, "p");
    write_while_writable();
    assert_frames("close(1001) pong(p)");
    send_frame(CLOSE, "");
    assert_ended_with(FK_WS_NO_CODE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WS_TEST(dropped_message_stops_its_writer_but_not_the_handshake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
