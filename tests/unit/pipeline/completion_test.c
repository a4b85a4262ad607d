/* A channel's attributes and futures. */
#include "tests/support/allocation.h"
#include "tests/unit/pipeline/probe.h"

#include <fyke/attribute.h>

typedef struct {
    int count;
} score;

static const fk_type score_type = { .name = "score", .size = sizeof(score) };

static void attributes_are_kept_by_type_and_shared_by_handlers(void **state)
{
    (void)state;
    char name[] = "ada";

    OPEN(PLAIN("a"), PLAIN("b"));
    assert_null(FK_ATTRIBUTE(score, find("a")));
    assert_int_equal(fk_attribute_set(find("a"), FK_MSG(score, &(score){ 1 })), 0);
    assert_int_equal(fk_attribute_set(find("a"), FK_MSG(fk_bytes, &(fk_bytes){ name, 3, NULL })),
                     0);
    name[0] = '?';
    FK_ATTRIBUTE(score, find("b"))->count++;
    assert_int_equal(FK_ATTRIBUTE(score, find("a"))->count, 2);
    assert_bytes(*FK_ATTRIBUTE(fk_bytes, find("b")), "ada");

    assert_int_equal(fk_attribute_set(head(), FK_MSG(score, &(score){ 7 })), 0);
    assert_int_equal(FK_ATTRIBUTE(score, head())->count, 7);
    fk_attribute_remove(head(), &score_type);
    fk_attribute_remove(head(), &score_type);
    assert_null(FK_ATTRIBUTE(score, head()));
    free_channel();
}

static void note_name(fk_ctx *ctx)
{
    note(ctx, "name", *FK_ATTRIBUTE(fk_bytes, ctx));
}

static void attributes_outlast_the_handlers(void **state)
{
    (void)state;
    OPEN(NAMED("a", .on = "removed", .act = note_name));
    assert_int_equal(fk_attribute_set(head(), FK_MSG(fk_bytes, &(fk_bytes){ "x", 1, NULL })), 0);
    fk_embedded_free(channel);
    assert_journal("a:inactive a:removed a:name(x)");
}

static void the_close_future_succeeds_however_the_channel_ends(void **state)
{
    (void)state;
    int active, closed;

    OPEN(PLAIN("a"));
    await(fk_when_active(head()), &active);
    await(fk_when_closed(head()), &closed);
    run_due();
    assert_int_equal(active, 0);
    assert_int_equal(closed, PENDING);
    fk_fail(head(), -EIO);
    free_channel();
    assert_int_equal(closed, 0);
}

static void a_write_future_passes_the_handlers_and_waits_for_room(void **state)
{
    (void)state;
    int first, second;

    OPEN(PLAIN("a"), PLAIN("b"));
    await(fk_when_written(find("b")), &first);
    assert_journal("a:write(write barrier)");
    assert_int_equal(first, PENDING);
    fk_embedded_set_writable(channel, false);
    await(fk_when_written(find("b")), &second);
    run_due();
    assert_int_equal(first, 0);
    assert_int_equal(second, PENDING);
    fk_embedded_set_writable(channel, true);
    assert_int_equal(second, 0);
    assert_null(fk_embedded_next_written(channel).type);
    free_channel();
}

static void swallow(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    (void)msg;
}

static void a_write_future_that_never_arrives_fails_with_the_channel(void **state)
{
    (void)state;
    int lost, delivered;

    OPEN(PLAIN("a"), { .handler = &(fk_handler){ .on_write = swallow } }, PLAIN("b"));
    await(fk_when_written(find("b")), &lost);
    await(fk_when_written(find("a")), &delivered);
    fk_fail(head(), -EIO);
    run_due();
    assert_int_equal(lost, -EIO);
    assert_int_equal(delivered, 0);
    free_channel();
}

static void a_write_future_after_a_close_fails(void **state)
{
    (void)state;
    int result;

    OPEN(PLAIN("a"));
    fk_close(find("a"));
    await(fk_when_written(find("a")), &result);
    run_due();
    assert_int_equal(result, -EPIPE);
    free_channel();
}

static void note_then(fk_ctx *ctx, int result)
{
    note_plain(ctx, result ? "failed" : "then");
}

static void a_continuation_runs_only_if_its_handler_is_still_there(void **state)
{
    (void)state;
    OPEN(PLAIN("a"), PLAIN("b"));
    fk_then(find("a"), fk_when_active(head()), note_then);
    fk_then(find("b"), fk_when_active(head()), note_then);
    fk_remove(find("a"));
    run_due();
    assert_journal("a:removed b:then");
    free_channel();
}

static void use_futures(void *arg)
{
    (void)arg;
    const fk_stage *pipeline = FK_PIPELINE(PLAIN("a"));

    if (fk_embedded_new(&channel, pipeline) < 0) {
        assert_true(allocation_has_failed());
        return;
    }
    fk_then(find("a"), fk_when_active(head()), note_then);
    fk_then(find("a"), fk_when_closed(head()), note_then);
    fk_then(find("a"), fk_when_written(find("a")), note_then);
    run_due();
    assert_true(strstr(journal, "a:then a:then") || strstr(journal, "a:error(ENOMEM)"));
    free_channel();
}

static void a_shortage_of_memory_fails_the_channel(void **state)
{
    (void)state;
    fail_each_allocation(use_futures, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attributes_are_kept_by_type_and_shared_by_handlers),
        cmocka_unit_test(attributes_outlast_the_handlers),
        cmocka_unit_test(the_close_future_succeeds_however_the_channel_ends),
        cmocka_unit_test(a_write_future_passes_the_handlers_and_waits_for_room),
        cmocka_unit_test(a_write_future_that_never_arrives_fails_with_the_channel),
        cmocka_unit_test(a_write_future_after_a_close_fails),
        cmocka_unit_test(a_continuation_runs_only_if_its_handler_is_still_there),
        cmocka_unit_test(a_shortage_of_memory_fails_the_channel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
