/* Closing (RFC 6455, sections 5.5.1 and 7), keep-alive, and what an application may not write. */
#include "lib/pipeline/channel.h"
#include "tests/unit/websocket/fixture.h"

#include <fyke/file.h>

#include <errno.h>

static void closing_waits_for_the_client_and_passes_no_more_data(void **state)
{
    (void)state;
    fk_bytes frame;

    fk_close(app());
    assert_frames("close(1000)");

    assert_int_equal(fk_ws_encode(&frame, &(fk_ws_message){ .data = FK_LIT("late") }), 0);
    fk_write_bytes(app(), frame);
    fk_drop(&frame);
    fk_ws_send_text(app(), FK_LIT("late"));
    fk_close(app());
    assert_int_equal(move(), 0);
    send_frame(TEXT, "unwanted");
    send_frame(PING, "still owed");
    assert_frames("pong(still owed)");
    assert_int_equal(rig.messages + rig.closures, 0);

    send_frame(CLOSE, "\x0f\xa0so long");
    assert_frames("");
    assert_ended_with(4000);
    assert_string_equal(rig.reason, "so long");
}

static void no_input_puts_off_the_closing_deadline(void **state)
{
    (void)state;
    fk_ws_close(app(), 4001, "bye");
    assert_only_frame(CLOSE, FK_LIT("\x0f\xa1"
                                    "bye"));
    advance(FK_MS(4999));
    assert_int_equal(move(), 0);
    send_frame(PONG, "");
    assert_false(is_closed());
    advance(FK_MS(1));
    assert_frames("");
    assert_ended_with(FK_WS_ABNORMAL);
}

static void a_violation_while_closing_gets_no_second_close_frame(void **state)
{
    (void)state;
    fk_close(app());
    send_frame(LAST, "");
    assert_frames("close(1000)");
    assert_ended_with(FK_WS_ABNORMAL);
}

static void a_long_reason_is_cut_between_characters(void **state)
{
    (void)state;
    char payload[2 + 200 + 1] = "\x03\xe8";

    for (size_t i = 2; i < sizeof payload - 1; i++)
        payload[i] = "\xc3\xa9"[i % 2];
    fk_ws_close(app(), FK_WS_NORMAL, payload + 2);
    assert_only_frame(CLOSE, fk_view(payload, 2 + 122));
}

static void a_reserved_code_is_never_sent(void **state)
{
    for (const int *code = (int[]){ 999, 1004, 1006, 1015, 5000, 65536 + 1000, 0 }; *code; code++) {
        open_plainly(state);
        capture_log();
        fk_ws_close(app(), *code, "");
        assert_contains(captured_log(), "cannot be sent");
        assert_frames("close(1011)");
    }
    open_plainly(state);
    fk_ws_close(app(), FK_WS_NO_CODE, "no place for this");
    assert_frames("close()");
}

static void the_application_hears_once_how_it_ended(void **state)
{
    send_frame(CLOSE, "");
    assert_ended_with(FK_WS_NO_CODE);

    void (*const losses[])(fk_ctx *) = { fk_fire_input_end, fk_abort };
    for (size_t i = 0; i < COUNT(losses); i++) {
        open_plainly(state);
        send_frame(TEXT_PART, "never finished");
        fire(losses[i]);
        assert_frames("");
        assert_ended_with(FK_WS_ABNORMAL);
    }
}

static void an_error_closes_with_1011(void **state)
{
    (void)state;
    fk_fire_error(fk_embedded_head(rig.channel), -EIO);
    assert_frames("close(1011)");
}

static void so_does_one_from_a_later_handler(void **state)
{
    (void)state;
    static const fk_handler as_a_socket = { .on_error = fk__unhandled_error };

    assert_int_equal(fk_pipeline_add_last(app(), (fk_stage){ .handler = &as_a_socket }), 0);
    capture_log();
    fk_fire_error(app(), -EIO);
    assert_contains(captured_log(), "closing a channel");
    assert_frames("close(1011)");
}

static void a_stream_that_was_cut_off_is_not_waited_for(void **state)
{
    (void)state;
    fk_fire_error(fk_embedded_head(rig.channel), -ECONNRESET);
    advance(0);
    assert_frames("");
    assert_ended_with(FK_WS_ABNORMAL);
    assert_string_equal(rig.reason, "the connection was lost");
}

static void say_farewell(fk_ctx *ctx)
{
    fk_ws_send_text(ctx, FK_LIT("farewell"));
}

static void a_drain_closes_with_1001_and_reads_what_was_under_way(void **state)
{
    rig.on_drain = say_farewell;
    send_frame(TEXT_PART, "under ");
    fire(fk_fire_drain);
    assert_frames("text(farewell) close(1001)");
    send_frame(LAST, "way");
    assert_int_equal(rig.messages, 1);
    send_frame(CLOSE, "\x03\xe9");
    assert_frames("");
    assert_ended_with(FK_WS_GOING_AWAY);

    open_plainly(state);
    rig.on_drain = fk_close;
    fire(fk_fire_drain);
    assert_frames("close(1001)");
}

static void silence_brings_a_ping_and_then_the_end(void **state)
{
    (void)state;
    for (int answers = 2; answers >= 0; answers--) {
        advance(FK_MS(29999));
        assert_frames("");
        advance(FK_MS(1));
        assert_frames("ping()");
        advance(FK_MS(29999));
        assert_int_equal(move(), 0);
        if (answers)
            send_frame(PONG, "");
    }
    advance(FK_MS(1));
    assert_frames("close(1011)");
    assert_ended_with(FK_WS_ABNORMAL);
    assert_string_equal(rig.reason, "a ping went unanswered");
}

static void a_client_in_a_slow_frame_is_alive(void **state)
{
    (void)state;
    put_frame(TEXT, FK_LIT("ab"));
    for (fk_bytes rest = take(&input); rest.len > 0; rest = fk_skip(rest, 1)) {
        advance(FK_SECONDS(30));
        assert_frames("ping()");
        advance(FK_SECONDS(29));
        feed(fk_slice(rest, 0, 1));
    }
    assert_frames("text(ab)");
}

static void a_large_message_must_keep_growing(void **state)
{
    (void)state;
    static const char piece[16 * 1024];

    for (int i = 0; i < 3; i++) {
        advance(FK_SECONDS(30));
        advance(FK_SECONDS(29));
        put_frame(i == 0 ? BINARY_PART : NEXT_PART, fk_view(piece, sizeof piece));
        feed(take(&input));
        assert_frames("ping()");
    }
    advance(FK_SECONDS(30));
    advance(FK_SECONDS(29));
    send_frame(PONG, "");
    send_frame(NEXT_PART, "too little");
    assert_frames("ping()");
    advance(FK_SECONDS(1));
    assert_frames("close(1008)");
    assert_string_equal(rig.reason, "a message stopped arriving");
}

static void a_pause_is_not_held_against_the_client(void **state)
{
    (void)state;
    advance(FK_SECONDS(30));
    fk_pause(app());
    for (int i = 0; i < 10; i++)
        advance(FK_SECONDS(30));
    assert_frames("ping()");
    assert_false(is_closed());
}

static void each_time_can_be_set_or_turned_off(void **state)
{
    (void)state;
    open_with((fk_ws_options){ .ping_interval = FK_NEVER, .close_timeout = FK_MS(1) });
    advance(FK_SECONDS(100000));
    fk_close(app());
    advance(FK_MS(1));
    assert_frames("close(1000)");
    assert_true(is_closed());

    open_with((fk_ws_options){ .ping_interval = FK_MS(1), .pong_timeout = FK_NEVER });
    for (int i = 0; i < 3; i++)
        advance(FK_MS(1));
    assert_frames("ping() ping() ping()");
}

static void bad_text_is_never_sent(void **state)
{
    (void)state;
    fk_bytes frame;

    assert_int_equal(fk_ws_encode(&frame, &(fk_ws_message){ .data = FK_LIT("\xc3") }), -EILSEQ);
    capture_log();
    fk_ws_send_text(app(), FK_LIT("\xc3"));
    assert_contains(captured_log(), "not UTF-8");
    assert_frames("close(1011)");
}

static void nor_are_bytes_that_are_no_frame(void **state)
{
    static const char *const texts[] = { "hello", "", "\x81\x03hi", "\x81\x01hi", "\x88\x02hi" };

    for (size_t i = 0; i < COUNT(texts); i++) {
        open_plainly(state);
        capture_log();
        fk_write_bytes(app(), fk_text(texts[i]));
        assert_contains(captured_log(), "fk_ws_encode()");
        assert_frames("close(1011)");
    }
}

static void nor_a_chain_or_a_file(void **state)
{
    fk_chain chain = { 0 };
    fk_file_region region = { .len = 1 };
    const fk_msg writes[] = { FK_MSG(fk_chain, &chain), FK_MSG(fk_file_region, &region) };

    for (size_t i = 0; i < COUNT(writes); i++) {
        open_plainly(state);
        capture_log();
        fk_write(app(), writes[i]);
        assert_contains(captured_log(), "fk_ws_encode()");
        assert_frames("close(1011)");
    }
}

static void close_during_the_write(void)
{
    rig.on_write = NULL;
    fk_close(app());
}

static void nothing_gets_into_the_middle_of_a_frame(void **state)
{
    (void)state;
    static const char zeros[100000];
    int first;

    rig.on_write = close_during_the_write;
    fk_embedded_write(rig.channel, FK_MSG(fk_ws_message, (&(fk_ws_message){
                                                             .data = fk_view(zeros, sizeof zeros),
                                                         })));
    fk_bytes rest = take(&output);
    assert_true(fk_equal(take_frame(&rest, &first), fk_view(zeros, sizeof zeros)));
    assert_true(fk_equal(rest, FK_LIT("\x88\x02\x03\xe8")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WS_TEST(closing_waits_for_the_client_and_passes_no_more_data),
        WS_TEST(no_input_puts_off_the_closing_deadline),
        WS_TEST(a_violation_while_closing_gets_no_second_close_frame),
        WS_TEST(a_long_reason_is_cut_between_characters),
        WS_TEST(a_reserved_code_is_never_sent),
        WS_TEST(the_application_hears_once_how_it_ended),
        WS_TEST(an_error_closes_with_1011),
        WS_TEST(so_does_one_from_a_later_handler),
        WS_TEST(a_stream_that_was_cut_off_is_not_waited_for),
        WS_TEST(a_drain_closes_with_1001_and_reads_what_was_under_way),
        WS_TEST(silence_brings_a_ping_and_then_the_end),
        WS_TEST(a_client_in_a_slow_frame_is_alive),
        WS_TEST(a_large_message_must_keep_growing),
        WS_TEST(a_pause_is_not_held_against_the_client),
        WS_TEST(each_time_can_be_set_or_turned_off),
        WS_TEST(bad_text_is_never_sent),
        WS_TEST(nor_are_bytes_that_are_no_frame),
        WS_TEST(nor_a_chain_or_a_file),
        WS_TEST(nothing_gets_into_the_middle_of_a_frame),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
