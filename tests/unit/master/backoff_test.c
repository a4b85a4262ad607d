/* The pace of restarts. */
#include "master/process/process.h"
#include "tests/support/unit.h"

static void quick_deaths_wait_ever_longer_until_one_has_served(void **state)
{
    (void)state;
    const int delays[] = { 0, 25, 50, 100, 200, 400, 800, 1600, 3200, 5000, 5000 };
    const fk_time now = FK_SECONDS(100);
    fk__backoff backoff = { 0 };
    for (size_t i = 0; i < sizeof delays / sizeof *delays; i++) {
        fk__backoff_fail(&backoff, now, FK_MS(999));
        assert_int_equal(backoff.not_before, now + FK_MS(delays[i]));
    }
    fk__backoff_fail(&backoff, now, FK_SECONDS(1));
    assert_int_equal(backoff.not_before, now);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quick_deaths_wait_ever_longer_until_one_has_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
