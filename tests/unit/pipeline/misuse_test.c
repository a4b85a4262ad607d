/* Misuse that no return value can report aborts, naming the rule. */
#include "tests/support/log.h"
#include "tests/unit/pipeline/probe.h"

#include <fyke/offload.h>

static ssize_t overreach(fk_ctx *ctx, fk_bytes in)
{
    (void)ctx;
    return (ssize_t)in.len + 1;
}

static void feed_a_greedy_decoder(void *arg)
{
    (void)arg;
    OPEN({ .handler = &(fk_handler){ .on_decode = overreach } });
    feed("x");
}

static void remove_the_end(void *arg)
{
    (void)arg;
    open_channel(NULL);
    fk_remove(fk_pipeline_end(head()));
}

static void fail_with_a_positive_number(void *arg)
{
    (void)arg;
    open_channel(NULL);
    fk_fail(head(), EIO);
}

static void set_a_deadline_for_nobody(void *arg)
{
    (void)arg;
    OPEN({ .handler = &(fk_handler){ .name = "deaf" } });
    fk_set_deadline(find("deaf"), 1);
}

static void limit_what_is_no_decoder(void *arg)
{
    (void)arg;
    OPEN(PLAIN("a"));
    fk_limit_input(find("a"), 1);
}

static void ask_for_a_future(fk_ctx *ctx)
{
    fk_when_closed(ctx);
}

static void use_a_future_off_the_loop(void *arg)
{
    (void)arg;
    OPEN(FK_OFFLOAD(NULL, .handler = &(fk_handler){ .on_active = ask_for_a_future }));
}

static void each_misuse_names_its_rule(void **state)
{
    (void)state;
    assert_aborts(feed_a_greedy_decoder, NULL, "consumes no more than it was given");
    assert_aborts(remove_the_end, NULL, "cannot be removed");
    assert_aborts(fail_with_a_positive_number, NULL, "a negative errno");
    assert_aborts(set_a_deadline_for_nobody, NULL, "needs on_deadline");
    assert_aborts(limit_what_is_no_decoder, NULL, "only a handler with on_decode");
    assert_aborts(use_a_future_off_the_loop, NULL, "an offloaded handler cannot");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_misuse_names_its_rule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
