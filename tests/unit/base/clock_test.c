/* The clock, and sums of times. */
#include "tests/support/unit.h"

#include <fyke/clock.h>

#include <unistd.h>

static void the_clock_counts_nanoseconds(void **state)
{
    fk_time before = fk_clock_now();

    (void)state;
    usleep(2000);
    assert_in_range(fk_clock_now() - before, FK_MS(2), FK_SECONDS(300));
}

static void a_deadline_saturates_and_is_never_in_the_past(void **state)
{
    (void)state;
    assert_int_equal(fk_time_after(5, FK_SECONDS(3)), 3000000005);
    assert_int_equal(fk_time_after(5, -1), 5);
    assert_int_equal(fk_time_after(5, FK_NEVER - 6), FK_NEVER - 1);
    assert_int_equal(fk_time_after(5, FK_NEVER - 4), FK_NEVER);
    assert_int_equal(fk_time_after(FK_NEVER, FK_NEVER), FK_NEVER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_clock_counts_nanoseconds),
        cmocka_unit_test(a_deadline_saturates_and_is_never_in_the_past),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
