/* Option values, and the order of their sources. */
#include "master/config/option_value.h"
#include "master/config/options.h"
#include "tests/support/allocation.h"
#include "tests/support/unit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char expected[FK__MESSAGE_SIZE];

static int64_t size_of(const char *text)
{
    size_t size;
    return fk__option_set(&(fk_option){ .size = &size }, text, expected) ? -1 : (int64_t)size;
}

static fk_time time_of(const char *text)
{
    fk_time time;
    return fk__option_set(&(fk_option){ .time = &time }, text, expected) ? -1 : time;
}

static void sizes_and_times_take_units(void **state)
{
    (void)state;
    assert_int_equal(size_of("4096"), 4096);
    assert_int_equal(size_of("010k"), 10240);
    assert_int_equal(size_of("64 MiB"), 64 << 20);
    assert_int_equal(size_of("1.5gb"), 3 << 29);
    assert_int_equal(time_of("30"), FK_SECONDS(30));
    assert_int_equal(time_of("0.25s"), FK_MS(250));
    assert_int_equal(time_of("500ms"), FK_MS(500));
    assert_int_equal(time_of("1.5h"), FK_SECONDS(5400));

    const char *bad[] = { "",
                          "k",
                          "-1",
                          "-0.5",
                          "1kfoo",
                          "0x10",
                          "1e3",
                          "1.",
                          "1.2.3",
                          "1,5",
                          "9999999999T",
                          "9999999999d",
                          "99999999999999999999" };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        if (size_of(bad[i]) != -1 || time_of(bad[i]) != -1)
            fail_msg("'%s' was accepted", bad[i]);
    assert_int_equal(size_of("1.5"), -1);
}

static void any_size_is_read_exactly_or_refused(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 10000; i++) {
        char text[32];
        uint64_t number = random_next(&seed) >> random_below(&seed, 64);
        size_t unit = random_below(&seed, 5);
        snprintf(text, sizeof text, "%" PRIu64 "%c", number, "BKMGT"[unit]);
        bool fits = number <= (uint64_t)PTRDIFF_MAX >> (10 * unit);
        assert_int_equal(size_of(text), fits ? (int64_t)(number << (10 * unit)) : -1);
    }
}

struct run {
    fk__options options;
    fk_option_list hosts;
    const char *name;
    size_t size;
    int pin, colour;
    bool fast;
};

static int read_options(struct run *run, const char *const *words)
{
    static const char *const colours[] = { "red", "green", "blue", NULL };
    int count = 0;
    while (words[count])
        count++;

    *run = (struct run){ .pin = 7 };
    int err = fk__options_add(
        &run->options, FK_OPTIONS({ "test-host", .preset = "a,b", .list = &run->hosts },
                                  { "test-name", .preset = "preset", .text = &run->name },
                                  { "test-size", .size = &run->size, .min = 1024, .max = 1 << 20 },
                                  { "test-pin", .integer = &run->pin, .secret = true },
                                  { "test-colour", .choice = &run->colour, .choices = colours },
                                  { "test-fast", .preset = "yes", .on = &run->fast }));
    if (!err)
        err = fk__options_read_flags(&run->options, count, (char **)words, NULL);
    if (!err)
        err = fk__options_read_variables(&run->options);
    return err ? err : fk__options_read_presets(&run->options);
}

#define WORDS(...) ((const char *[]){ __VA_ARGS__, NULL })

static void flags_win_over_variables_and_those_over_presets(void **state)
{
    (void)state;
    struct run run;
    setenv("FYKE_TEST_HOST", " x , y,z,\r", 1);
    setenv("FYKE_TEST_NAME", "", 1);
    setenv("FYKE_TEST_COLOUR", "Blue", 1);
    assert_int_equal(read_options(&run, WORDS("program")), 0);
    assert_int_equal(run.hosts.count, 3);
    assert_string_equal(run.hosts.items[0], "x");
    assert_string_equal(run.hosts.items[2], "z");
    assert_string_equal(run.name, "preset");
    assert_true(run.fast && run.colour == 2 && run.pin == 7);
    fk__options_free(&run.options);

    assert_int_equal(read_options(&run, WORDS("program", "--test-host", "p,q", "--test-host=r",
                                              "--test-fast=off", "--test-colour", "green")),
                     0);
    assert_int_equal(run.hosts.count, 2);
    assert_string_equal(run.hosts.items[0], "p,q");
    assert_true(!run.fast && run.colour == 1);
    fk__options_free(&run.options);
}

static void a_switch_may_have_its_value_in_the_next_word(void **state)
{
    (void)state;
    struct run run;
    assert_int_equal(read_options(&run, WORDS("program", "--test-fast", "off")), 0);
    assert_false(run.fast);
    fk__options_free(&run.options);

    assert_int_equal(read_options(&run, WORDS("program", "--test-fast", "--test-pin", "3")), 0);
    assert_true(run.fast && run.pin == 3);
    fk__options_free(&run.options);

    assert_int_equal(read_options(&run, WORDS("program", "--test-fast", "a.log")), -EINVAL);
    assert_string_equal(run.options.error, "--test-fast: expected on or off, not 'a.log'");
    fk__options_free(&run.options);
}

static void assert_refused(const char *word, const char *message)
{
    struct run run;
    assert_int_equal(read_options(&run, WORDS("program", word)), -EINVAL);
    assert_string_equal(run.options.error, message);
    fk__options_free(&run.options);
}

static void errors_name_the_cause_and_no_secret(void **state)
{
    (void)state;
    assert_refused("--test-size=2M",
                   "--test-size: expected a size from 1K to 1M, such as 64M, not '2M'");
    assert_refused("--test-colour=pink", "--test-colour: expected red, green or blue, not 'pink'");
    assert_refused("--test-name=", "--test-name: expected a value that is not empty, not ''");
    assert_refused("--test-name", "--test-name needs a value");
    assert_refused("--test-pin=hunter2", "--test-pin: expected a whole number");
    assert_refused("--test-pni=hunter2", "unknown option --test-pni");
    assert_refused("-x", "unknown option -x");
    assert_refused("stray", "unexpected argument 'stray'");

    setenv("FYKE_TEST_FAST", "maybe", 1);
    assert_refused(NULL, "FYKE_TEST_FAST: expected on or off, not 'maybe'");
    unsetenv("FYKE_TEST_FAST");
}

static void a_preset_does_not_excuse_the_empty_variable_of_a_secrets_file(void **state)
{
    (void)state;
    const char *key;
    const fk_option *rows = FK_OPTIONS(
        { "test-key", .preset = "guest", .text = &key, .secret = true, .refuse_empty = true });
    fk__options options = { 0 };
    setenv("FYKE_TEST_KEY_FILE", "", 1);
    assert_int_equal(fk__options_add(&options, rows), 0);
    assert_int_equal(fk__options_read_variables(&options), 0);
    assert_int_equal(fk__options_read_presets(&options), 0);
    assert_int_equal(fk__options_check_variables(&options, false), -EINVAL);
    assert_string_equal(
        options.error, "FYKE_TEST_KEY_FILE is empty: give it a value, or unset it for the default");
    unsetenv("FYKE_TEST_KEY_FILE");
    fk__options_free(&options);
}

static void read_and_free(void *arg)
{
    struct run *run = arg;
    int err = read_options(run, WORDS("program", "--test-host=a"));
    assert_int_equal(err, allocation_has_failed() ? -ENOMEM : 0);
    fk__options_free(&run->options);
}

static void a_failed_allocation_is_an_error(void **state)
{
    (void)state;
    fail_each_allocation(read_and_free, &(struct run){ .pin = 0 });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_and_times_take_units),
        cmocka_unit_test(any_size_is_read_exactly_or_refused),
        cmocka_unit_test(flags_win_over_variables_and_those_over_presets),
        cmocka_unit_test(a_switch_may_have_its_value_in_the_next_word),
        cmocka_unit_test(errors_name_the_cause_and_no_secret),
        cmocka_unit_test(a_preset_does_not_excuse_the_empty_variable_of_a_secrets_file),
        cmocka_unit_test(a_failed_allocation_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
