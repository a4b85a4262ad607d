/* What a line of the access log has room for. test_log_access.py has the rest. */
#include "tests/support/log.h"
#include "tests/unit/http/fixture.h"

#include <fyke/log.h>

#include <stdio.h>

/* Adds the fields a, b, c and so on to a request, each with `size` zeros, and returns its line. */
static const char *line_with(int path_size, int count, int size)
{
    char text[400];

    fk_log_set_options((fk_log_options){ .access = true });
    connect_with((fk_http_options){ 0 });
    snprintf(text, sizeof text, "GET /%0*d1 HTTP/1.1\r\nHost: h\r\n\r\n", path_size - 2, 0);
    feed(text);
    snprintf(text, sizeof text, "%0*d", size, 0);
    for (int i = 0; i < count; i++)
        fk_http_log_field(rig.app, 1, (char[]){ (char)('a' + i), '\0' }, text);
    capture_log();
    fk_http_respond(rig.app, &(fk_http_response){ .id = 1 });
    return captured_log();
}

static void four_fields_are_added(void **state)
{
    (void)state;
    assert_contains(line_with(3, 5, 1), " a=0 b=0 c=0 d=0\n");
}

/* A name and a text each count one byte more than their length. */
static void added_fields_have_300_bytes(void **state)
{
    (void)state;
    assert_contains(line_with(199, 1, 297), " a=0");
    assert_null(strstr(line_with(199, 1, 298), " a=0"));
}

static void a_path_is_cut_at_199_bytes(void **state)
{
    (void)state;
    assert_contains(line_with(199, 0, 1), "01 status=");
    assert_contains(line_with(200, 0, 1), "00 status=");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(four_fields_are_added),
        cmocka_unit_test(added_fields_have_300_bytes),
        cmocka_unit_test(a_path_is_cut_at_199_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, disconnect);
}
