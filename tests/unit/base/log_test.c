/* Log lines. */
#include "tests/support/log.h"
#include "tests/support/unit.h"

#include <fyke/log.h>

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *message_for(const char *text)
{
    capture_log();
    fk_log(FK_LOG_INFO, "%s", text);
    return strstr(captured_log(), "] ") + 2;
}

static void a_line_has_the_time_the_level_the_process_and_the_message(void **state)
{
    char pattern[128];

    (void)state;
    snprintf(pattern, sizeof pattern, "2*-*-*T*:*:*.[0-9][0-9][0-9]Z warn  \\[%d] 7 up\n",
             getpid());
    capture_log();
    fk_log(FK_LOG_WARN, "%d up", 7);
    assert_int_equal(fnmatch(pattern, captured_log(), 0), 0);
}

static void less_important_lines_are_left_out(void **state)
{
    (void)state;
    capture_log();
    fk_log(FK_LOG_DEBUG, "hidden");
    fk_log_set_level(FK_LOG_ERROR);
    fk_log(FK_LOG_WARN, "hidden");
    fk_log_set_level(FK_LOG_DEBUG);
    fk_log(FK_LOG_DEBUG, "shown");
    fk_log_set_level(FK_LOG_INFO);

    const char *log = captured_log();
    assert_null(strstr(log, "hidden"));
    assert_contains(log, "shown");
}

static void control_characters_cannot_forge_a_line(void **state)
{
    (void)state;
    assert_string_equal(message_for("a\r\nb\t\033[0m \"c\""), "a\\r\\nb\\t\\033[0m \"c\"\n");
}

static void a_long_message_is_cut_however_much_escaping_it_needs(void **state)
{
    char text[3000] = "";

    (void)state;
    assert_int_equal(strlen(message_for(memset(text, 'x', sizeof text - 1))), 1000 + 1);
    assert_int_equal(strlen(message_for(memset(text, 0xff, sizeof text - 1))), 4000 + 1);
}

static void errno_survives_even_a_failed_write(void **state)
{
    int original = dup(STDERR_FILENO);

    (void)state;
    close(STDERR_FILENO);
    errno = EDOM;
    fk_log(FK_LOG_ERROR, "lost");
    int after = errno;
    dup2(original, STDERR_FILENO);
    close(original);
    assert_int_equal(after, EDOM);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_has_the_time_the_level_the_process_and_the_message),
        cmocka_unit_test(less_important_lines_are_left_out),
        cmocka_unit_test(control_characters_cannot_forge_a_line),
        cmocka_unit_test(a_long_message_is_cut_however_much_escaping_it_needs),
        cmocka_unit_test(errno_survives_even_a_failed_write),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
