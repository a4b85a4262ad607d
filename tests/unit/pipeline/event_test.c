/* How events travel, how a channel ends, deadlines and references. */
#include "tests/unit/pipeline/probe.h"

static void a_channel_lives_from_added_to_removed(void **state)
{
    (void)state;
    const fk_stage *pipeline = FK_PIPELINE(PLAIN("a"), PLAIN("b"));

    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    assert_journal("a:added b:added a:active b:active");
    assert_true(fk_is_active(head()));
    fk_set_deadline(find("a"), FK_SECONDS(1));
    fk_embedded_free(channel);
    assert_journal("a:inactive b:inactive b:removed a:removed");
}

static void inbound_events_travel_away_from_the_socket(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), { .handler = &(fk_handler){ .name = "deaf" } }, PLAIN("b"));
    feed("x");
    assert_journal("a:read(x) b:read(x) a:complete b:complete");
    fk_fire_event(head(), FK_MSG(fk_bytes, &(fk_bytes){ "y", 1, NULL }));
    fk_fire_drain(head());
    assert_journal("a:event(y) b:event(y) a:drain b:drain");
    fk_fire_drain(find("a"));
    assert_journal("b:drain");
    free_channel();
}

static void a_write_passes_only_the_handlers_before_its_context(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"), PLAIN("c"));
    fk_write_bytes(find("b"), FK_LIT("1"));
    assert_journal("a:write(1)");
    fk_write_bytes(fk_pipeline_end(head()), FK_LIT("2"));
    assert_journal("c:write(2) b:write(2) a:write(2)");
    assert_bytes(fk_embedded_output(channel), "12");
    free_channel();
}

static void a_close_inside_a_read_ends_the_channel_after_the_batch(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), NAMED("b", .on = "read", .act = fk_close));
    feed("x");
    assert_journal("a:read(x) b:read(x) a:close a:complete b:complete a:inactive b:inactive "
                   "b:removed a:removed");
    assert_null(head());
    free_channel();
}

static void closing_twice_closes_once_and_later_writes_are_dropped(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_close(find("b"));
    fk_close(find("b"));
    assert_journal("a:close");
    assert_false(fk_is_open(head()));
    assert_false(fk_is_writable(head()));
    fk_write_bytes(find("a"), FK_LIT("late"));
    assert_bytes(fk_embedded_output(channel), "");
    free_channel();
}

static void an_abort_asks_no_handler(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_abort(find("b"));
    assert_journal("");
    run_due();
    assert_journal("a:inactive b:inactive b:removed a:removed");
    free_channel();
}

static void the_first_failure_is_fired_from_the_socket_before_inactive(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_fail(find("b"), -EIO);
    fk_fail(find("b"), -EPERM);
    run_due();
    assert_journal("a:error(EIO) b:error(EIO) a:inactive b:inactive b:removed a:removed");
    assert_int_equal(fk_embedded_next_error(channel), -EIO);
    assert_int_equal(fk_embedded_next_error(channel), 0);
    free_channel();
}

static void a_channel_closed_before_it_is_active_is_never_inactive(void **state)
{
    (void)state;
    const fk_stage *pipeline = FK_PIPELINE(NAMED("a", .on = "added", .act = fk_close));

    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    assert_journal("a:added a:removed");
    free_channel();
}

static void an_unhandled_end_of_input_closes(void **state)
{
    (void)state;
    OPEN(PLAIN("a"));
    fk_fire_input_end(head());
    run_due();
    assert_journal("a:end a:close a:inactive a:removed");
    free_channel();
}

static void count_read(fk_ctx *ctx, fk_msg msg)
{
    ++*(int *)fk_state(ctx);
    fk_fire_read(ctx, msg);
}

static void each_use_of_a_handler_has_its_own_zeroed_state(void **state)
{
    (void)state;
    static const fk_handler counter = { .state_size = sizeof(int), .on_read = count_read };

    OPEN({ &counter, &counter, "first" });
    feed("x");
    assert_int_equal(fk_pipeline_add_last(head(), (fk_stage){ &counter, NULL, "second" }), 0);
    feed("y");
    assert_int_equal(*(int *)fk_state(find("first")), 2);
    assert_int_equal(*(int *)fk_state(find("second")), 1);
    assert_ptr_equal(fk_config(find("first")), &counter);
    free_channel();
}

static void a_handler_holds_one_pause_and_loses_it_when_removed(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_pause(find("a"));
    fk_pause(find("a"));
    fk_pause(find("b"));
    fk_resume(find("a"));
    fk_resume(find("a"));
    assert_true(fk_is_paused(head()));
    fk_remove(find("b"));
    assert_false(fk_is_paused(head()));
    free_channel();
}

static void the_channel_is_unwritable_while_any_handler_is_full(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_set_full(find("a"), true);
    fk_set_full(find("b"), true);
    fk_set_full(find("a"), false);
    assert_journal("a:unwritable b:unwritable");
    assert_false(fk_is_writable(head()));
    fk_remove(find("b"));
    assert_journal("b:removed a:writable");
    free_channel();
}

static void deadlines_fire_once_each_at_their_own_time(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_set_deadline(find("a"), FK_SECONDS(10));
    fk_set_deadline(find("b"), FK_SECONDS(3));
    fk_embedded_advance(channel, FK_SECONDS(9));
    assert_journal("b:deadline");
    fk_embedded_advance(channel, FK_SECONDS(1));
    assert_journal("a:deadline");
    fk_embedded_advance(channel, FK_SECONDS(100));
    assert_journal("");
    free_channel();
}

static void a_deadline_is_replaced_or_cancelled(void **state)
{
    (void)state;
    OPEN(PLAIN("later"), PLAIN("sooner"), PLAIN("never"), PLAIN("gone"));
    fk_set_deadline(find("later"), 1);
    fk_set_deadline(find("later"), 5);
    fk_set_deadline(find("sooner"), 9);
    fk_set_deadline(find("sooner"), 2);
    fk_set_deadline(find("never"), 1);
    fk_set_deadline(find("never"), FK_NEVER);
    fk_set_deadline(find("gone"), 1);
    fk_remove(find("gone"));
    fk_embedded_advance(channel, 4);
    assert_journal("gone:removed sooner:deadline");
    fk_embedded_advance(channel, 9);
    assert_journal("later:deadline");
    free_channel();
}

static void a_reference_lasts_exactly_as_long_as_its_handler(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_ref a = fk_ref_of(find("a"));
    fk_ref b = fk_ref_of(find("b"));

    assert_null(fk_ref_get((fk_ref){ 0 }));
    assert_ptr_equal(fk_ref_get(a), find("a"));
    assert_int_equal(fk_pipeline_replace(head(), "a", PLAIN("a")), 0);
    assert_null(fk_ref_get(a));
    fk_abort(head());
    assert_non_null(fk_ref_get(b));
    run_due();
    assert_null(fk_ref_get(b));
    free_channel();
}

static void the_embedded_channel_keeps_what_reaches_its_ends(void **state)
{
    (void)state;
    static const fk_type marker = { .name = "marker" };
    char text[] = "lent";
    fk_chain chain = { 0 };

    open_channel(NULL);
    feed(text);
    text[0] = '?';
    assert_bytes(describe(fk_embedded_next_read(channel)), "lent");
    assert_null(fk_embedded_next_read(channel).type);

    assert_int_equal(fk_chain_add(&chain, FK_LIT("b")), 0);
    fk_embedded_write(channel, FK_MSG(fk_bytes, &(fk_bytes){ "a", 1, NULL }));
    fk_embedded_write(channel, FK_MSG(fk_chain, &chain));
    fk_embedded_write(channel, (fk_msg){ .type = &marker });
    fk_embedded_write(channel, FK_MSG(fk_chain, &chain));
    fk_chain_clear(&chain);
    assert_bytes(fk_embedded_output(channel), "ab");
    assert_ptr_equal(fk_embedded_next_written(channel).type, &marker);
    free_channel();
}

static void the_embedded_channel_acts_out_back_pressure(void **state)
{
    (void)state;
    OPEN(PLAIN("a"));
    fk_embedded_set_writable(channel, false);
    fk_embedded_set_writable(channel, false);
    assert_true(fk_is_paused(head()) && !fk_is_writable(head()));
    fk_embedded_set_writable(channel, true);
    assert_true(!fk_is_paused(head()) && fk_is_writable(head()));
    assert_journal("a:unwritable a:writable");
    free_channel();
}

static void an_ended_embedded_channel_takes_nothing(void **state)
{
    (void)state;
    OPEN(PLAIN("a"));
    fk_abort(head());
    feed("x");
    fk_embedded_write(channel, FK_MSG(fk_bytes, &(fk_bytes){ "y", 1, NULL }));
    assert_journal("a:inactive a:removed");
    assert_null(fk_embedded_next_read(channel).type);
    assert_null(fk_embedded_next_written(channel).type);
    free_channel();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_channel_lives_from_added_to_removed),
        cmocka_unit_test(inbound_events_travel_away_from_the_socket),
        cmocka_unit_test(a_write_passes_only_the_handlers_before_its_context),
        cmocka_unit_test(a_close_inside_a_read_ends_the_channel_after_the_batch),
        cmocka_unit_test(closing_twice_closes_once_and_later_writes_are_dropped),
        cmocka_unit_test(an_abort_asks_no_handler),
        cmocka_unit_test(the_first_failure_is_fired_from_the_socket_before_inactive),
        cmocka_unit_test(a_channel_closed_before_it_is_active_is_never_inactive),
        cmocka_unit_test(an_unhandled_end_of_input_closes),
        cmocka_unit_test(each_use_of_a_handler_has_its_own_zeroed_state),
        cmocka_unit_test(a_handler_holds_one_pause_and_loses_it_when_removed),
        cmocka_unit_test(the_channel_is_unwritable_while_any_handler_is_full),
        cmocka_unit_test(deadlines_fire_once_each_at_their_own_time),
        cmocka_unit_test(a_deadline_is_replaced_or_cancelled),
        cmocka_unit_test(a_reference_lasts_exactly_as_long_as_its_handler),
        cmocka_unit_test(the_embedded_channel_keeps_what_reaches_its_ends),
        cmocka_unit_test(the_embedded_channel_acts_out_back_pressure),
        cmocka_unit_test(an_ended_embedded_channel_takes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
