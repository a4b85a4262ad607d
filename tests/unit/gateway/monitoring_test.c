/* How many command names the metrics have room for, and how many samples `fyke hot` has. */
#include "tests/unit/gateway/fixture.h"
#include "worker/gateway/core/stats.h"
#include "worker/gateway/redis/command_table.h"

#include <stdio.h>
#include <stdlib.h>

static void names_after_the_first_1023_are_unknown(void **state)
{
    enum { COUNT = 1024 };
    char entry[32], name[RECENT_COMMANDS_SIZE];
    fk_buf reply = { 0 };

    (void)state;
    fk_buf_printf(&reply, "*%d\r\n", COUNT);
    for (int i = 1; i <= COUNT; i++)
        fk_buf_printf(&reply, "*3\r\n$5\r\nc%04d\r\n:1\r\n*0\r\n", i);
    struct backend backend = { .table =
                                   command_table_new(fk_buf_bytes(&reply), (fk_option_list){ 0 }) };
    fk_buf_clear(&reply);

    for (int i = 1; i <= COUNT; i++) {
        snprintf(entry, sizeof entry, "*1\r\n$5\r\nc%04d\r\n", i);
        struct command_list list =
            command_list_of(&(struct principal){ .backend = &backend }, fk_text(entry));
        command_list_format(&list, name);
        snprintf(entry, sizeof entry, "c%04d", i);
        assert_string_equal(name, i < COUNT ? entry : "unknown");
    }
    command_table_free(backend.table);
}

static void sample(const char *entry)
{
    static const struct command mget = { .name = "mget", .routing = ROUTING_EACH_KEY };

    recent.keys_per_sample = 1;
    recent.keys_to_skip = 0;
    recent_sample("token", &mget, fk_text(entry));
}

static bool is_hot(const char *key)
{
    fk_buf report = { 0 };

    assert_int_equal(recent_report_hot(&report, NULL), 0);
    bool is_listed = memmem(report.start, fk_buf_len(&report), key, strlen(key));
    fk_buf_clear(&report);
    return is_listed;
}

static void the_oldest_of_8193_samples_is_dropped(void **state)
{
    static const char other[] = "*2\r\n$4\r\nMGET\r\n$5\r\nother\r\n";

    (void)state;
    recent.rings = calloc(1, recent_size());
    sample("*2\r\n$4\r\nMGET\r\n$6\r\noldest\r\n");
    for (int i = 1; i < 8192; i++)
        sample(other);
    assert_true(is_hot("oldest"));
    sample(other);
    assert_false(is_hot("oldest"));
    free(recent.rings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_after_the_first_1023_are_unknown),
        cmocka_unit_test(the_oldest_of_8193_samples_is_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
