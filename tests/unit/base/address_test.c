/* Addresses, to and from text. */
#include "tests/support/unit.h"

#include <fyke/address.h>

#include <errno.h>
#include <stdio.h>
#include <string.h>

static void assert_reads_as(const char *text, const char *expected)
{
    char formatted[FK_ADDRESS_TEXT_SIZE];
    fk_address address;

    assert_int_equal(fk_address_parse(&address, text), 0);
    assert_string_equal(fk_address_format(&address, formatted), expected);
}

static void each_form_survives_the_round_trip(void **state)
{
    const char *forms[] = { "127.0.0.1:80", "0.0.0.0:0",       "192.0.2.1:65535", "[::1]:443",
                            "[::]:1",       "[2001:db8::1]:8", "unix:/run/a b:c", "unix:relative" };

    (void)state;
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
        assert_reads_as(forms[i], forms[i]);
}

static void a_bare_port_is_on_loopback(void **state)
{
    (void)state;
    assert_reads_as("8080", "127.0.0.1:8080");
}

static void malformed_text_is_refused(void **state)
{
    const char *bad[] = { "",          ":",           ":80",     "host",        "host:",
                          "host:http", "host:-1",     "h:65536", "::1:80",      "[::1]",
                          "[::1:80",   "[]:80",       "a b:80",  "unix:",       "80x",
                          "1.2.3.4",   "http://h:80", "\v7",     "1.2.3.4:+80", "1.2.3.4:-0" };
    fk_address address;

    (void)state;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        if (fk_address_parse(&address, bad[i]) != -EINVAL)
            fail_msg("\"%s\" is not refused", bad[i]);
}

static void the_longest_path_fits_and_a_longer_path_or_host_does_not(void **state)
{
    char text[2048];
    fk_address address;

    (void)state;
    snprintf(text, sizeof text, "unix:%0107d", 0);
    assert_reads_as(text, text);
    snprintf(text, sizeof text, "unix:%0108d", 0);
    assert_int_equal(fk_address_parse(&address, text), -ENAMETOOLONG);
    snprintf(text, sizeof text, "%02000d:80", 0);
    assert_int_equal(fk_address_parse(&address, text), -ENAMETOOLONG);
}

static void a_name_needs_resolving(void **state)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    fk_address found[1];

    (void)state;
    assert_int_equal(fk_address_parse(found, "localhost:80"), -EAGAIN);
    assert_int_equal(fk_address_resolve(found, 0, "localhost:80"), -EINVAL);
    assert_int_equal(fk_address_resolve(found, 1, "localhost:80"), 1);
    assert_string_equal(fk_address_format(found, text),
                        found->any.sa_family == AF_INET ? "127.0.0.1:80" : "[::1]:80");
}

static void an_unnamed_unix_peer_has_an_empty_path(void **state)
{
    fk_address peer = { .len = sizeof(sa_family_t), .local = { AF_UNIX, "stale" } };
    char text[FK_ADDRESS_TEXT_SIZE];

    (void)state;
    assert_string_equal(fk_address_format(&peer, text), "unix:");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_form_survives_the_round_trip),
        cmocka_unit_test(a_bare_port_is_on_loopback),
        cmocka_unit_test(malformed_text_is_refused),
        cmocka_unit_test(the_longest_path_fits_and_a_longer_path_or_host_does_not),
        cmocka_unit_test(a_name_needs_resolving),
        cmocka_unit_test(an_unnamed_unix_peer_has_an_empty_path),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
