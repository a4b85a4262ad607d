/* Hash slots, the routes of commands, and the reading of redirects. */
#include "tests/unit/gateway/fixture.h"
#include "worker/gateway/redis/cluster_route.h"

/* All but LMPOP are as Redis 6 lists them, with no key specifications. */
static const fk_bytes commands =
    FK_LIT_INIT("*7\r\n"
                "*4\r\n+get\r\n:2\r\n*0\r\n:1\r\n"
                "*4\r\n+mget\r\n:-2\r\n*0\r\n:1\r\n"
                "*4\r\n+object\r\n:-2\r\n*0\r\n:2\r\n"
                "*4\r\n+eval\r\n:-3\r\n*0\r\n:0\r\n"
                "*4\r\n+xreadgroup\r\n:-7\r\n*0\r\n:0\r\n"
                "*4\r\n+ft.search\r\n:-3\r\n*0\r\n:0\r\n"
                "*9\r\n+lmpop\r\n:-4\r\n*0\r\n:0\r\n:0\r\n:0\r\n*0\r\n*0\r\n*1\r\n*4\r\n"
                "+begin_search\r\n*2\r\n+spec\r\n*2\r\n+index\r\n:1\r\n"
                "+find_keys\r\n*2\r\n+spec\r\n*4\r\n+keynumidx\r\n:0\r\n+firstkey\r\n:1\r\n");

static int slot_of(const char *key)
{
    return slot_of_key(fk_text(key));
}

static void checksum_is_division_by_the_polynomial(void **state)
{
    uint64_t seed = 1;

    (void)state;
    assert_int_equal(slot_checksum(0, FK_LIT("123456789")), 0x31c3);
    for (int round = 0; round < 10000; round++) {
        uint16_t start = (uint16_t)random_next(&seed);
        unsigned char byte = (unsigned char)random_next(&seed);
        unsigned expected = start ^ (unsigned)byte << 8;
        for (int bit = 0; bit < 8; bit++)
            expected = expected << 1 ^ (expected & 0x8000 ? 0x11021 : 0);
        assert_int_equal(slot_checksum(start, fk_view(&byte, 1)), expected);
    }
}

static void only_the_first_braces_make_a_tag(void **state)
{
    static const char *const hashed[][2] = {
        { "a{b}c", "b" },     { "{a}{b}", "a" }, { "{{a}}", "{a" }, { "}a{b}", "b" },
        { "{}{a}", "{}{a}" }, { "a{b", "a{b" },  { "", "" },
    };

    (void)state;
    for (size_t i = 0; i < sizeof hashed / sizeof *hashed; i++)
        assert_int_equal(slot_of(hashed[i][0]),
                         slot_checksum(0, fk_text(hashed[i][1])) % SLOT_COUNT);
}

static void assert_route(struct command_table *table, const char *line, enum routing routing,
                         int slot)
{
    fk_bytes words[16];
    fk_bytes rest = fk_text(line);
    fk_buf command = { 0 };
    size_t count = 0;

    while (fk_split(&rest, ' ', &words[count++]))
        continue;
    fk_resp_put_command(&command, words, count);
    struct cluster_route route = cluster_route_command(table, fk_buf_bytes(&command));
    assert_int_equal(route.routing, routing);
    assert_int_equal(route.slot, slot);
    fk_buf_clear(&command);
}

static void first_key_is_found_wherever_it_is(void **state)
{
    struct command_table *table = command_table_new(commands, (fk_option_list){ 0 });
    int slot = slot_of("k");

    (void)state;
    assert_route(table, "GET k", ROUTING_FIRST_KEY, slot);
    assert_route(table, "OBJECT ENCODING k", ROUTING_FIRST_KEY, slot);
    assert_route(table, "EVAL text 1 k argument", ROUTING_FIRST_KEY, slot);
    assert_route(table, "LMPOP 2 k other LEFT", ROUTING_FIRST_KEY, slot);
    assert_route(table, "XREADGROUP GROUP streams streams NOACK Streams k >", ROUTING_FIRST_KEY,
                 slot);
    assert_route(table, "MGET k {k}2", ROUTING_FIRST_KEY, slot);
    assert_route(table, "MGET k other", ROUTING_EACH_KEY, slot);
    assert_route(table, "EVAL text 0 argument", ROUTING_ANY_NODE, NO_SLOT);
    assert_route(table, "XREADGROUP GROUP a b k >", ROUTING_ANY_NODE, NO_SLOT);
    assert_route(table, "LMPOP", ROUTING_ANY_NODE, NO_SLOT);
    assert_route(table, "MGET", ROUTING_ANY_NODE, NO_SLOT);
    assert_route(table, "FT.SEARCH index *", ROUTING_REFUSED, NO_SLOT);
    command_table_free(table);
}

static void redirect_keeps_the_scheme_credentials_and_database(void **state)
{
    static const char *const cases[][3] = {
        { "redis://a", "-MOVED 7 10.0.0.2:7000\r\n", "redis://10.0.0.2:7000" },
        { "redis://u:p@/:@a:1/0", "-MOVED 7 b.test:2\r\n", "redis://u:p@/:@b.test:2" },
        { "redis://a", "-MOVED 7 fd00::2:7000\r\n", "redis://[fd00::2]:7000" },
        { "redis://:p@[::1]:1", "-MOVED 7 :2\r\n", "redis://:p@[::1]:2" },
        { "redis://a/0", "-MOVED 7 :2\r\n", "redis://a:2" },
        { "redis://a/2", "-MOVED 7 b:2\r\n", "redis://b:2/2" },
        { "unix:/run/a?db=2", "-MOVED 7 b:2\r\n", "redis://b:2/2" },
        { "unix:/run/a@b", "-MOVED 7 :2\r\n", "redis://127.0.0.1:2" },
        { "unix://u:p@/run/a", "-MOVED 7 b:2\r\n", "redis://u:p@b:2" },
    };
    char url[NODE_URL_SIZE];
    int slot;

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(cluster_read_redirect(fk_text(cases[i][1]), cases[i][0], &slot, url),
                         REDIRECT_MOVED);
        assert_int_equal(slot, 7);
        assert_string_equal(url, cases[i][2]);
    }
}

static void other_replies_lead_nowhere(void **state)
{
    static const struct {
        const char *reply;
        enum redirect redirect;
    } cases[] = {
        { "+MOVED 1 a:1\r\n", REDIRECT_NONE },    { "-ASKED 1 a:1\r\n", REDIRECT_NONE },
        { "-TRYAGAIN soon\r\n", REDIRECT_LATER }, { "-CLUSTERDOWN\r\n", REDIRECT_DOWN },
        { "-MOVED 1 ?:1\r\n", REDIRECT_DOWN },    { "-ASK 16384 a:1\r\n", REDIRECT_DOWN },
        { "-MOVED 1 a:0\r\n", REDIRECT_DOWN },    { "-ASK 1 a:99999999999\r\n", REDIRECT_DOWN },
        { "-MOVED 1 x@a:1\r\n", REDIRECT_DOWN },  { "-MOVED\r\n", REDIRECT_DOWN },
    };
    char url[NODE_URL_SIZE] = "redis://a";
    int slot;

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_int_equal(cluster_read_redirect(fk_text(cases[i].reply), url, &slot, url),
                         cases[i].redirect);
    assert_string_equal(url, "redis://a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checksum_is_division_by_the_polynomial),
        cmocka_unit_test(only_the_first_braces_make_a_tag),
        cmocka_unit_test(first_key_is_found_wherever_it_is),
        cmocka_unit_test(redirect_keeps_the_scheme_credentials_and_database),
        cmocka_unit_test(other_replies_lead_nowhere),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
