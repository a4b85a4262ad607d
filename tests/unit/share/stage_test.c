/* The topics stage on an embedded channel, which is the only member of its loop. */
#include "tests/support/allocation.h"
#include "tests/support/log.h"
#include "tests/support/unit.h"

#include <fyke/embedded.h>
#include <fyke/topic.h>

static fk_embedded *new_channel(const fk_stage *pipeline)
{
    fk_embedded *channel;
    assert_int_equal(fk_embedded_new(&channel, pipeline), 0);
    return channel;
}

static void assert_output(fk_embedded *channel, fk_bytes expected)
{
    fk_embedded_advance(channel, 0);
    assert_true(fk_equal(fk_embedded_output(channel), expected));
}

static void a_member_gets_what_is_published_between_its_join_and_its_leave(void **state)
{
    (void)state;
    fk_embedded *channel = new_channel(FK_PIPELINE(fk_topics(NULL)));
    fk_ctx *ctx = fk_embedded_head(channel);

    fk_join(ctx, FK_LIT(""));
    fk_publish(ctx, FK_LIT("a"), FK_LIT("early "));
    fk_join(ctx, FK_LIT("a"));
    fk_join(ctx, FK_LIT("a"));
    fk_leave(ctx, FK_LIT("b"));
    fk_publish(ctx, FK_LIT("a"), FK_LIT("one "));
    fk_publish(ctx, FK_LIT("a\0"), FK_LIT("stray "));
    fk_publish(ctx, FK_LIT(""), FK_LIT("two"));
    assert_output(channel, FK_LIT("one two"));

    fk_leave(ctx, FK_LIT("a"));
    fk_publish(ctx, FK_LIT("a"), FK_LIT("late"));
    assert_output(channel, FK_LIT(""));
    fk_embedded_free(channel);
}

static void answer_and_leave(fk_ctx *ctx, fk_msg event)
{
    fk_msg kept;
    assert_int_equal(fk_msg_keep(&kept, event), 0);
    fk_write_bytes(ctx, FK_AS(fk_topic_message, kept)->topic);
    fk_write_bytes(ctx, FK_AS(fk_topic_message, kept)->bytes);
    fk_msg_drop(&kept);
    fk_pipeline_remove(ctx, "topics");
}

static void events_carry_the_topic_and_their_handler_may_remove_the_stage(void **state)
{
    (void)state;
    static const fk_handler answerer = { .name = "answerer", .on_event = answer_and_leave };
    fk_topic_options options = { .as_events = true };
    fk_embedded *channel = new_channel(FK_PIPELINE(fk_topics(&options), { .handler = &answerer }));
    fk_ctx *ctx = fk_embedded_head(channel);

    fk_join(ctx, FK_LIT("news:"));
    fk_publish(ctx, FK_LIT("news:"), FK_LIT("first"));
    fk_publish(ctx, FK_LIT("news:"), FK_LIT("second"));
    assert_output(channel, FK_LIT("news:first"));
    fk_embedded_free(channel);
}

static void assert_failed(fk_embedded *channel, int err)
{
    fk_embedded_advance(channel, 0);
    assert_int_equal(fk_embedded_next_error(channel), err);
    assert_null(fk_embedded_head(channel));
    fk_embedded_free(channel);
}

static void misuse_and_limits_fail_the_channel(void **state)
{
    (void)state;
    static const char name[FK_MAX_TOPIC_NAME + 1];

    fk_embedded *channel = new_channel(NULL);
    capture_log();
    fk_join(fk_embedded_head(channel), FK_LIT("a"));
    assert_contains(captured_log(), "needs the stage fk_topics()");
    assert_failed(channel, -ENOENT);

    channel = new_channel(FK_PIPELINE(fk_topics(NULL)));
    fk_publish(fk_embedded_head(channel), fk_view(name, sizeof name), FK_LIT(""));
    assert_failed(channel, -ENAMETOOLONG);

    channel = new_channel(FK_PIPELINE(fk_topics(NULL)));
    fk_ctx *ctx = fk_embedded_head(channel);
    for (size_t len = 1; len <= FK_MAX_MEMBERSHIPS; len++)
        fk_join(ctx, fk_view(name, len));
    fk_publish(ctx, fk_view(name, FK_MAX_TOPIC_NAME), fk_view(name, FK_MAX_TOPIC_NAME));
    assert_output(channel, fk_view(name, FK_MAX_TOPIC_NAME));
    fk_join(ctx, FK_LIT("one more"));
    assert_failed(channel, -EMLINK);
}

static void join_move_and_publish(void *arg)
{
    (void)arg;
    static const char text[3000];
    fk_embedded *channel;
    if (fk_embedded_new(&channel, FK_PIPELINE(fk_topics(NULL))) < 0)
        return;

    fk_join(fk_embedded_head(channel), FK_LIT("a"));
    if (fk_embedded_move(channel, NULL) == 0)
        fk_publish(fk_embedded_head(channel), FK_LIT("a"), fk_view(text, sizeof text));
    fk_embedded_advance(channel, 0);
    assert_true(fk_embedded_output(channel).len == sizeof text || allocation_has_failed());
    fk_embedded_free(channel);
}

static void a_membership_moves_and_nothing_leaks_whatever_allocation_fails(void **state)
{
    (void)state;
    fail_each_allocation(join_move_and_publish, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_gets_what_is_published_between_its_join_and_its_leave),
        cmocka_unit_test(events_carry_the_topic_and_their_handler_may_remove_the_stage),
        cmocka_unit_test(misuse_and_limits_fail_the_channel),
        cmocka_unit_test(a_membership_moves_and_nothing_leaks_whatever_allocation_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
