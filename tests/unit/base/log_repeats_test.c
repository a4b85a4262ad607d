/* The limit on repeated lines. */
#include "lib/base/log.h"
#include "tests/support/unit.h"

static int admit(fk__log_repeats *repeats, fk_time now, const char *format, int count)
{
    int admitted = 0;

    while (count-- > 0)
        admitted += fk__log_repeats_admit(repeats, now, format, FK_LOG_ERROR, "sample");
    return admitted;
}

static void a_kind_is_limited_for_a_period_and_then_reported_once(void **state)
{
    static fk__log_repeats repeats;
    fk__log_suppressed suppressed;

    (void)state;
    assert_int_equal(admit(&repeats, 1, "frequent %d", 100), FK__LOG_BURST);
    assert_int_equal(admit(&repeats, 1, "rare %d", 3), 3);
    assert_false(fk__log_repeats_collect(&repeats, FK__LOG_PERIOD, &suppressed));

    assert_true(fk__log_repeats_collect(&repeats, 1 + FK__LOG_PERIOD, &suppressed));
    assert_int_equal(suppressed.count, 100 - FK__LOG_BURST);
    assert_int_equal(suppressed.level, FK_LOG_ERROR);
    assert_string_equal(suppressed.sample, "sample");
    assert_false(fk__log_repeats_collect(&repeats, FK_NEVER, &suppressed));
    assert_int_equal(admit(&repeats, 1 + FK__LOG_PERIOD, "frequent %d", 100), FK__LOG_BURST);
}

static void a_writer_that_died_with_the_lock_blocks_others_only_for_its_lease(void **state)
{
    static fk__log_repeats repeats;

    (void)state;
    fk__lease_acquire(&repeats.lock);
    assert_int_equal(admit(&repeats, 1, "next", 1), 1);
    assert_int_equal(repeats.lock, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kind_is_limited_for_a_period_and_then_reported_once),
        cmocka_unit_test(a_writer_that_died_with_the_lock_blocks_others_only_for_its_lease),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
