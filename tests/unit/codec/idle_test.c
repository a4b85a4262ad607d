#include "tests/unit/codec/transcript.h"
#include "tests/unit/codec/valve.h"

#include <fyke/idle.h>

static fk_buf events;
static int elapsed_ms;

/* "R1000" is a first reader event at 1 s, and "r2000" a later one. */
static void note_event(fk_ctx *ctx, fk_msg event)
{
    const fk_idle *idle = FK_AS(fk_idle, event);

    (void)ctx;
    fk_buf_printf(&events, "%c%d ", (idle->first ? "RWA" : "rwa")[idle->kind], elapsed_ms);
}

static const fk_handler listener = { .on_event = note_event };

static fk_embedded *open_channel(const fk_idle_options *options)
{
    const fk_stage *pipeline =
        FK_PIPELINE(valve_stage(), fk_idle_detector(options), { .handler = &listener });
    fk_embedded *channel;

    elapsed_ms = 0;
    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    return channel;
}

static void assert_events_until(fk_embedded *channel, int ms, const char *expected)
{
    while (elapsed_ms < ms) {
        elapsed_ms += 100;
        fk_embedded_advance(channel, FK_MS(100));
    }
    assert_bytes(fk_buf_bytes(&events), fk_text(expected));
    fk_buf_clear(&events);
}

static void events_come_each_period_until_a_read(void **state)
{
    fk_embedded *channel = open_channel(&(fk_idle_options){ .reader = FK_SECONDS(1) });

    (void)state;
    assert_events_until(channel, 3500, "R1000 r2000 r3000 ");
    fk_embedded_feed(channel, FK_LIT("data"));
    assert_non_null(fk_embedded_next_read(channel).type);
    assert_events_until(channel, 5500, "R4500 r5500 ");
    fk_embedded_free(channel);
}

static void a_write_counts_only_once_it_is_out(void **state)
{
    fk_embedded *channel = open_channel(&(fk_idle_options){ .writer = FK_SECONDS(1) });

    (void)state;
    assert_events_until(channel, 500, "");
    write_something(channel);
    write_something(channel);
    assert_events_until(channel, 1500, "W1000 ");
    release_one_write(channel);
    assert_events_until(channel, 2200, "");
    release_one_write(channel);
    assert_events_until(channel, 3500, "W3200 ");
    fk_embedded_free(channel);
}

static void each_kind_has_its_own_clock(void **state)
{
    fk_embedded *channel = open_channel(&(fk_idle_options){
        .reader = FK_SECONDS(1), .writer = FK_SECONDS(1), .all = FK_SECONDS(1) });

    (void)state;
    assert_events_until(channel, 1200, "R1000 W1000 A1000 ");
    fk_embedded_feed(channel, FK_LIT("data"));
    assert_events_until(channel, 2500, "w2000 R2200 A2200 ");
    write_something(channel);
    release_one_write(channel);
    assert_events_until(channel, 3600, "r3200 W3500 A3500 ");
    fk_idle_reset(fk_pipeline_find(fk_embedded_head(channel), "idle"), FK_IDLE_ALL);
    assert_events_until(channel, 4600, "R4600 W4600 A4600 ");
    fk_embedded_free(channel);
}

static void it_runs_from_being_added_until_removal_or_close(void **state)
{
    fk_embedded *channel = open_channel(NULL);
    fk_ctx *head = fk_embedded_head(channel);
    fk_stage detector = fk_idle_detector(&(fk_idle_options){ .all = FK_SECONDS(1) });

    (void)state;
    assert_events_until(channel, 1500, "");
    assert_int_equal(fk_pipeline_replace(head, "idle", detector), 0);
    assert_events_until(channel, 3000, "A2500 ");
    assert_int_equal(fk_pipeline_remove(head, "idle"), 0);
    assert_events_until(channel, 5000, "");
    assert_int_equal(fk_pipeline_add_first(head, detector), 0);
    fk_close(fk_pipeline_end(head));
    assert_events_until(channel, 7000, "");
    fk_embedded_free(channel);
}

static void a_negative_period_is_refused(void **state)
{
    (void)state;
    assert_refused(fk_idle_detector(&(fk_idle_options){ .writer = -1 }));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_come_each_period_until_a_read),
        cmocka_unit_test(a_write_counts_only_once_it_is_out),
        cmocka_unit_test(each_kind_has_its_own_clock),
        cmocka_unit_test(it_runs_from_being_added_until_removal_or_close),
        cmocka_unit_test(a_negative_period_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
