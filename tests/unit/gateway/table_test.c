/* The command table, and the rules that follow from its entries. */
#include "tests/unit/gateway/fixture.h"
#include "worker/gateway/core/policy.h"
#include "worker/gateway/redis/command_table.h"

/* As Redis 6 lists them: no subcommands, no flag for blocking, and POST among the commands. */
static const fk_bytes old_reply = FK_LIT_INIT("*5\r\n"
                                              "*3\r\n$3\r\nget\r\n:2\r\n*1\r\n+readonly\r\n"
                                              "*3\r\n$5\r\nblpop\r\n:-3\r\n*1\r\n+write\r\n"
                                              "*3\r\n$6\r\nscript\r\n:-2\r\n*0\r\n"
                                              "*3\r\n$4\r\npost\r\n:-1\r\n*1\r\n+readonly\r\n"
                                              "*3\r\n$7\r\nslowlog\r\n:-2\r\n*1\r\n+admin\r\n");

static const struct command *find(struct command_table *table, const char *name, const char *args)
{
    return command_table_find(table,
                              &(struct frame){ .name = fk_text(name), .args = fk_text(args) });
}

static enum rule rule_of(const struct command *command)
{
    return policy_rule(command, false, (fk_option_list){ 0 });
}

static void rules_hold_for_a_server_that_tells_less(void **state)
{
    struct command_table *table = command_table_new(old_reply, (fk_option_list){ 0 });

    (void)state;
    assert_int_equal(policy_rule(find(table, "GET", ""), true, (fk_option_list){ 0 }), RULE_ACCEPT);
    assert_true(find(table, "blpop", "")->may_block);
    assert_int_equal(rule_of(find(table, "post", "")), RULE_FORBIDDEN_NAME);
    assert_int_equal(rule_of(find(table, "slowlog", "$3\r\nget\r\n")), RULE_ADMINISTRATIVE);
    assert_int_equal(rule_of(find(table, "script", "$5\r\nDebug\r\n")), RULE_CHANGES_LINK);
    assert_int_equal(find(table, "script", "$4\r\nLOAD\r\n")->script, SCRIPT_LOAD);
    assert_int_equal(rule_of(find(table, "script", "$5\r\nflush\r\n")), RULE_ACCEPT);
    assert_null(find(table, "script|load", ""));
    assert_null(find(table, "set", ""));
    command_table_free(table);
}

static void reply_of_another_shape_gives_no_table(void **state)
{
    static const char *const replies[] = {
        "+OK\r\n", "-ERR no\r\n", "*0\r\n", "*-1\r\n", "*2\r\n:1\r\n$3\r\nget\r\n", "*1\r\n*0\r\n",
    };

    (void)state;
    for (size_t i = 0; i < sizeof replies / sizeof *replies; i++)
        assert_null(command_table_new(fk_text(replies[i]), (fk_option_list){ 0 }));
}

static void place_that_no_key_could_have_is_ignored(void **state)
{
    static const char reply[] =
        "*1\r\n*9\r\n+x\r\n:-3\r\n*0\r\n:0\r\n:0\r\n:0\r\n*0\r\n*0\r\n*1\r\n*4\r\n"
        "+begin_search\r\n*2\r\n+spec\r\n*2\r\n+index\r\n:2\r\n"
        "+find_keys\r\n*2\r\n+spec\r\n*2\r\n+keynumidx\r\n:2147483647\r\n";
    struct command_table *table = command_table_new(fk_text(reply), (fk_option_list){ 0 });

    (void)state;
    assert_int_equal(find(table, "x", "")->key.start, 2);
    command_table_free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_hold_for_a_server_that_tells_less),
        cmocka_unit_test(reply_of_another_shape_gives_no_table),
        cmocka_unit_test(place_that_no_key_could_have_is_ignored),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
