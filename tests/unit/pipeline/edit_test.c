/* Editing a pipeline while events flow, and initializers. */
#include "tests/unit/pipeline/probe.h"

static void handlers_go_where_they_are_added_and_get_no_replay(void **state)
{
    (void)state;
    OPEN(PLAIN("c"));
    assert_int_equal(fk_pipeline_add_first(head(), PLAIN("a")), 0);
    assert_int_equal(fk_pipeline_add_last(head(), PLAIN("e")), 0);
    assert_int_equal(fk_pipeline_add_before(head(), "c", PLAIN("b")), 0);
    assert_int_equal(fk_pipeline_add_after(head(), "c", PLAIN("d")), 0);
    assert_journal("a:added e:added b:added d:added");
    fk_fire_drain(head());
    assert_journal("a:drain b:drain c:drain d:drain e:drain");
    free_channel();
}

static void a_bad_edit_is_refused_and_changes_nothing(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    assert_int_equal(fk_pipeline_add_last(head(), PLAIN("a")), -EEXIST);
    assert_int_equal(fk_pipeline_replace(head(), "b", PLAIN("a")), -EEXIST);
    assert_int_equal(fk_pipeline_add_before(head(), "z", PLAIN("c")), -ENOENT);
    assert_int_equal(fk_pipeline_add_after(head(), "z", PLAIN("c")), -ENOENT);
    assert_int_equal(fk_pipeline_replace(head(), "z", PLAIN("c")), -ENOENT);
    assert_int_equal(fk_pipeline_remove(head(), "z"), -ENOENT);
    assert_int_equal(fk_pipeline_remove(head(), "end"), -ENOENT);
    assert_int_equal(fk_pipeline_add_last(head(), (fk_stage){ 0 }), -EINVAL);
    fk_abort(head());
    assert_int_equal(fk_pipeline_add_last(head(), PLAIN("c")), -EPIPE);
    assert_journal("");
    free_channel();
}

static void unnamed_stages_may_repeat_and_go_by_their_handlers_name(void **state)
{
    (void)state;
    OPEN({ &probe_handler, &(probe){ .name = "a" }, NULL },
         { &probe_handler, &(probe){ .name = "b" }, NULL });
    assert_int_equal(fk_pipeline_remove(head(), "probe"), 0);
    assert_int_equal(fk_pipeline_remove(head(), "probe"), 0);
    assert_journal("a:removed b:removed");
    free_channel();
}

static void a_handler_that_refuses_is_not_added_and_replaces_nothing(void **state)
{
    (void)state;
    OPEN(PLAIN("a"));
    assert_int_equal(fk_pipeline_replace(head(), "a", NAMED("b", .add_error = -EPERM)), -EPERM);
    fk_fire_drain(head());
    run_due();
    assert_journal("b:added a:drain");
    free_channel();
}

static void a_refusal_undoes_a_new_channel(void **state)
{
    (void)state;
    const fk_stage *pipeline = FK_PIPELINE(PLAIN("a"), NAMED("b", .add_error = -EPERM), PLAIN("c"));

    assert_int_equal(fk_embedded_new(&channel, pipeline), -EPERM);
    assert_journal("a:added b:added a:removed");
}

static void a_handler_that_removes_itself_can_still_pass_the_message_on(void **state)
{
    (void)state;
    OPEN(NAMED("a", .on = "read", .act = fk_remove), PLAIN("b"));
    feed("1");
    feed("2");
    assert_journal("a:read(1) b:read(1) a:removed b:complete b:read(2) b:complete");
    free_channel();
}

static void remove_a(fk_ctx *ctx)
{
    assert_int_equal(fk_pipeline_remove(ctx, "a"), 0);
}

static void on_removed_waits_until_the_handler_has_returned(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), NAMED("b", .on = "drain", .act = remove_a), PLAIN("c"));
    fk_fire_drain(head());
    assert_journal("a:drain b:drain c:drain a:removed");
    free_channel();
}

static void emit_backlog(fk_ctx *ctx)
{
    fk_fire_read(ctx, FK_MSG(fk_bytes, &(fk_bytes){ "in", 2, NULL }));
    fk_write_bytes(ctx, FK_LIT("out"));
}

static void what_a_replaced_handler_passes_on_goes_to_its_replacement(void **state)
{
    (void)state;
    OPEN(NAMED("old", .on = "removed", .act = emit_backlog));
    assert_int_equal(fk_pipeline_replace(head(), "old", PLAIN("new")), 0);
    assert_journal("new:added old:removed new:read(in) new:write(out)");
    assert_bytes(fk_embedded_output(channel), "out");
    free_channel();
}

static void a_handler_removed_before_the_channel_is_active_sees_no_event(void **state)
{
    (void)state;
    const fk_stage *pipeline = FK_PIPELINE(NAMED("a", .on = "added", .act = fk_remove), PLAIN("b"));

    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    assert_journal("a:added a:removed b:added b:active");
    free_channel();
}

static int add_all(fk_ctx *ctx, void *stages)
{
    int err = 0;

    for (const fk_stage *stage = stages; stage->handler && !err; stage++)
        err = fk_pipeline_add_last(ctx, *stage);
    return err;
}

static void nested_initializers_add_in_order_and_none_remains(void **state)
{
    (void)state;
    const fk_stage *inner = FK_PIPELINE(PLAIN("b"));
    const fk_stage *outer = FK_PIPELINE(PLAIN("a"), FK_INITIALIZER(add_all, (void *)inner));
    const fk_stage *pipeline = FK_PIPELINE(FK_INITIALIZER(add_all, (void *)outer), PLAIN("c"));

    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    assert_journal("a:added b:added c:added a:active b:active c:active");
    assert_null(find("initializer"));
    free_channel();
}

static void a_failing_initializer_undoes_the_channel(void **state)
{
    (void)state;
    const fk_stage *stages = FK_PIPELINE(PLAIN("a"), PLAIN("a"));
    const fk_stage *pipeline = FK_PIPELINE(FK_INITIALIZER(add_all, (void *)stages));

    assert_int_equal(fk_embedded_new(&channel, pipeline), -EEXIST);
    assert_journal("a:added a:removed");
    assert_int_equal(fk_embedded_new(&channel, FK_PIPELINE(FK_INITIALIZER(NULL, NULL))), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handlers_go_where_they_are_added_and_get_no_replay),
        cmocka_unit_test(a_bad_edit_is_refused_and_changes_nothing),
        cmocka_unit_test(unnamed_stages_may_repeat_and_go_by_their_handlers_name),
        cmocka_unit_test(a_handler_that_refuses_is_not_added_and_replaces_nothing),
        cmocka_unit_test(a_refusal_undoes_a_new_channel),
        cmocka_unit_test(a_handler_that_removes_itself_can_still_pass_the_message_on),
        cmocka_unit_test(on_removed_waits_until_the_handler_has_returned),
        cmocka_unit_test(what_a_replaced_handler_passes_on_goes_to_its_replacement),
        cmocka_unit_test(a_handler_removed_before_the_channel_is_active_sees_no_event),
        cmocka_unit_test(nested_initializers_add_in_order_and_none_remains),
        cmocka_unit_test(a_failing_initializer_undoes_the_channel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
