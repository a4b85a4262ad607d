#include "tests/unit/codec/transcript.h"
#include "tests/unit/codec/valve.h"

#include <fyke/timeout.h>

static fk_embedded *open_channel(fk_stage timeout)
{
    fk_embedded *channel;

    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(valve_stage(), timeout)), 0);
    return channel;
}

static void assert_lasts(fk_embedded *channel, int seconds)
{
    for (int i = 0; i < seconds; i++)
        fk_embedded_advance(channel, FK_SECONDS(1));
    assert_int_equal(fk_embedded_next_error(channel), 0);
    assert_non_null(fk_embedded_head(channel));
}

static void assert_times_out_in(fk_embedded *channel, int seconds)
{
    assert_lasts(channel, seconds - 1);
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_int_equal(fk_embedded_next_error(channel), -ETIMEDOUT);
    assert_int_equal(fk_embedded_next_error(channel), 0);
    assert_null(fk_embedded_head(channel));
    fk_embedded_free(channel);
}

static void silence_gets_one_error_and_a_close(void **state)
{
    fk_embedded *channel = open_channel(fk_read_timeout(NULL));

    (void)state;
    assert_lasts(channel, 50);
    fk_embedded_feed(channel, FK_LIT("data"));
    assert_non_null(fk_embedded_next_read(channel).type);
    assert_times_out_in(channel, 60);
}

static void a_read_timeout_added_later_starts_then(void **state)
{
    fk_embedded *channel =
        open_channel(fk_read_timeout(&(fk_timeout_options){ .timeout = FK_NEVER }));
    fk_stage timeout = fk_read_timeout(&(fk_timeout_options){ .timeout = FK_SECONDS(5) });

    (void)state;
    assert_lasts(channel, 100);
    assert_int_equal(fk_pipeline_add_last(fk_embedded_head(channel), timeout), 0);
    assert_times_out_in(channel, 5);
}

static void a_paused_channel_does_not_time_out(void **state)
{
    fk_embedded *channel = open_channel(fk_read_timeout(NULL));

    (void)state;
    fk_embedded_set_writable(channel, false);
    assert_lasts(channel, 180);
    fk_embedded_set_writable(channel, true);
    assert_times_out_in(channel, 60);
}

static void stay_open(fk_ctx *ctx)
{
    (void)ctx;
}

static void a_peer_that_has_ended_its_output_need_say_no_more(void **state)
{
    static const fk_handler half_open = { .on_input_end = stay_open };
    fk_embedded *channel = open_channel(fk_read_timeout(NULL));
    fk_ctx *head = fk_embedded_head(channel);

    (void)state;
    assert_int_equal(fk_pipeline_add_last(head, (fk_stage){ .handler = &half_open }), 0);
    fk_fire_input_end(head);
    assert_lasts(channel, 200);
    fk_embedded_free(channel);
}

static void each_write_has_its_own_time(void **state)
{
    fk_embedded *channel = open_channel(fk_write_timeout(NULL));

    (void)state;
    write_something(channel);
    assert_lasts(channel, 10);
    write_something(channel);
    assert_lasts(channel, 10);
    write_something(channel);
    assert_lasts(channel, 39);
    release_one_write(channel);
    assert_times_out_in(channel, 11);
}

static void having_nothing_to_write_is_no_fault(void **state)
{
    fk_embedded *channel = open_channel(fk_write_timeout(NULL));

    (void)state;
    assert_lasts(channel, 100);
    write_something(channel);
    release_one_write(channel);
    assert_lasts(channel, 100);
    fk_embedded_free(channel);
}

static void nothing_follows_removal(void **state)
{
    const fk_stage timeouts[] = { fk_read_timeout(NULL), fk_write_timeout(NULL) };

    (void)state;
    for (int i = 0; i < 2; i++) {
        fk_embedded *channel = open_channel(timeouts[i]);

        write_something(channel);
        assert_int_equal(fk_pipeline_remove(fk_embedded_head(channel), timeouts[i].handler->name),
                         0);
        assert_lasts(channel, 100);
        release_one_write(channel);
        fk_embedded_free(channel);
    }
}

static void a_negative_timeout_is_refused(void **state)
{
    (void)state;
    assert_refused(fk_read_timeout(&(fk_timeout_options){ .timeout = -1 }));
    assert_refused(fk_write_timeout(&(fk_timeout_options){ .timeout = -1 }));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(silence_gets_one_error_and_a_close),
        cmocka_unit_test(a_read_timeout_added_later_starts_then),
        cmocka_unit_test(a_paused_channel_does_not_time_out),
        cmocka_unit_test(a_peer_that_has_ended_its_output_need_say_no_more),
        cmocka_unit_test(each_write_has_its_own_time),
        cmocka_unit_test(having_nothing_to_write_is_no_fault),
        cmocka_unit_test(nothing_follows_removal),
        cmocka_unit_test(a_negative_timeout_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
