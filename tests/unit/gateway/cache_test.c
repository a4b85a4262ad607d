/* The read cache on a scripted Redis, which can put a write, a fault or a delay at any point. */
#include "tests/unit/gateway/scripted_redis.h"
#include "worker/gateway/redis/cache/cache.h"

#include <sys/mman.h>

#define VALUE "$1\r\nv\r\n"
#define NO_TTL ":-1\r\n"
#define INVALIDATION(keys) "*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n" keys

enum { CAPACITY = 8192 };

static struct store store;
static struct tracker tracker;
static struct settings_table settings;
static struct peer *tracking_link;

static void start_tracking(void)
{
    tracking_link = expect_command("CLIENT ID");
    reply(tracking_link, ":7\r\n");
    reply(expect_command("CLIENT TRACKING ON BCAST REDIRECT 7 PREFIX c:"), "+OK\r\n");
    reply(expect_command("SUBSCRIBE __redis__:invalidate"),
          "*3\r\n$9\r\nsubscribe\r\n$20\r\n__redis__:invalidate\r\n:1\r\n");
}

static int set_up(void **state)
{
    static const char *prefixes[] = { "c:x", "c:*" };
    struct store_options options = {
        .prefixes = { .items = prefixes, .count = 2 },
        .redis_count = 1,
        .start = 1,
        .directory = mmap(NULL, directory_size(1), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        .settings_table = memset(&settings, 0, sizeof settings),
    };

    set_up_scripted_redis(state);
    open_backend();
    assert_int_equal(store_open(&store, the.loop, &options, CAPACITY), 0);
    tracker_start(&tracker, &store, &the.backend, 0);
    start_tracking();
    return 0;
}

static int tear_down(void **state)
{
    tracker_stop(&tracker);
    store_close(&store);
    free(store.prefixes);
    munmap(store.options.directory, directory_size(1));
    return tear_down_scripted_redis(state);
}

static void send_through_cache(const char *script)
{
    fk_buf commands = { 0 };
    size_t count = put_commands(&commands, script);

    assert_int_equal(cache_send(&tracker, record_result, NULL, fk_buf_bytes(&commands), count), 0);
    fk_buf_clear(&commands);
}

/* The cached reply to a command, or "". It lasts until the next call. */
static const char *cached(const char *text)
{
    static char copy[TEXT_SIZE];
    fk_buf command = { 0 };

    put_commands(&command, text);
    struct frame frame = frame_open(fk_buf_bytes(&command));
    fk_bytes hit = cache_look_up(&tracker, command_table_find(the.backend.table, &frame), frame);
    snprintf(copy, sizeof copy, "%.*s", (int)hit.len, hit.len ? hit.ptr : "");
    fk_drop(&hit);
    fk_buf_clear(&command);
    return copy;
}

static void fetch(const char *key, const char *ttl, const char *value)
{
    char get[32], pttl[32];

    snprintf(get, sizeof get, "GET %s", key);
    snprintf(pttl, sizeof pttl, "PTTL %s", key);
    send_through_cache(get);
    reply(expect_command(pttl), ttl);
    reply(expect_command(get), value);
    expect_result(0, value);
}

static void fill(const char *key)
{
    char get[32];

    fetch(key, NO_TTL, VALUE);
    snprintf(get, sizeof get, "GET %s", key);
    assert_string_equal(cached(get), VALUE);
}

static void values_and_missing_keys_are_cached(void **state)
{
    (void)state;
    assert_string_equal(cached("GET c:1"), "");
    fill("c:1");
    assert_string_equal(cached("MGET c:1 c:2"), "");
    fetch("c:2", ":-2\r\n", "$-1\r\n");
    assert_string_equal(cached("MGET c:1 c:2"), "*2\r\n" VALUE "$-1\r\n");
}

static void key_without_the_prefix_costs_no_pttl_and_is_not_cached(void **state)
{
    (void)state;
    send_through_cache("MGET other c:1");
    reply(expect_command("PTTL c:1"), NO_TTL);
    reply(expect_command("MGET other c:1"), "*2\r\n$1\r\no\r\n" VALUE);
    assert_string_equal(cached("GET other"), "");
    assert_string_equal(cached("GET c:1"), VALUE);
}

static void reply_that_disagrees_with_its_ttl_is_not_cached(void **state)
{
    (void)state;
    fetch("c:1", NO_TTL, "$-1\r\n");
    fetch("c:2", ":-2\r\n", VALUE);
    fetch("c:3", "-NOPERM no\r\n", VALUE);
    assert_string_equal(cached("GET c:1"), "");
    assert_string_equal(cached("GET c:2"), "");
    assert_string_equal(cached("GET c:3"), "");
}

static void entry_expires_with_its_key_or_at_the_maximum_age(void **state)
{
    (void)state;
    fetch("c:1", ":500\r\n", VALUE);
    fill("c:2");
    pass(FK_MS(450));
    assert_string_equal(cached("GET c:1"), VALUE);
    pass(FK_MS(50));
    assert_string_equal(cached("GET c:1"), "");
    pass(CACHE_MAX_AGE - FK_SECONDS(1));
    assert_string_equal(cached("GET c:2"), VALUE);
    pass(FK_SECONDS(1));
    assert_string_equal(cached("GET c:2"), "");
    assert_int_equal(store.used, 0);
}

static void write_invalidates_even_if_its_reply_is_lost(void **state)
{
    (void)state;
    fill("c:1");
    send_through_cache("SET c:1 w");
    disconnect(expect_command("SET c:1 w"));
    RUN_UNTIL(the.recorded > the.checked);
    assert_string_equal(cached("GET c:1"), "");
}

static void script_or_flush_invalidates_every_key(void **state)
{
    (void)state;
    fill("c:1");
    send_through_cache("EVAL x 0");
    reply(expect_command("EVAL x 0"), ":1\r\n");
    expect_result(0, ":1\r\n");
    assert_string_equal(cached("GET c:1"), "");

    fill("c:1");
    write_to(tracking_link, INVALIDATION("$-1\r\n"));
    run_until_idle();
    assert_string_equal(cached("GET c:1"), "");
}

static void invalidation_that_overtakes_a_value_keeps_it_out(void **state)
{
    (void)state;
    send_through_cache("GET c:1");
    reply(expect_command("PTTL c:1"), NO_TTL);
    struct peer *shared_link = expect_command("GET c:1");
    write_to(tracking_link, INVALIDATION("*1\r\n$3\r\nc:1\r\n"));
    run_until_idle();
    reply(shared_link, VALUE);
    expect_result(0, VALUE);
    assert_string_equal(cached("GET c:1"), "");
}

static void entries_are_not_served_while_pings_go_unanswered(void **state)
{
    (void)state;
    fill("c:1");
    set_canned_reply(&the.servers[0], "PING", NULL);
    pass(FK_MS(1050));
    assert_string_equal(cached("GET c:1"), "");
    set_canned_reply(&the.servers[0], "PING", "+PONG\r\n");
    pass(FK_MS(500));
    assert_string_equal(cached("GET c:1"), VALUE);
}

static void lost_tracking_link_empties_the_cache(void **state)
{
    (void)state;
    fill("c:1");
    disconnect(tracking_link);
    assert_string_equal(cached("GET c:1"), "");
    pass(FK_MS(500));
    start_tracking();
    assert_string_equal(cached("GET c:1"), "");
    fill("c:1");
}

static void worker_with_other_settings_stops_hits_and_leaves_the_cache_empty(void **state)
{
    (void)state;
    fill("c:1");
    settings.workers[1].pid = (uint64_t)getpid();
    settings.version++;
    assert_string_equal(cached("GET c:1"), "");
    settings.workers[1].pid = 0;
    pass(FK_MS(500));
    assert_string_equal(cached("GET c:1"), "");
    fill("c:1");
}

static void oldest_entry_is_evicted_at_the_capacity(void **state)
{
    char key[16];

    (void)state;
    for (int i = 0; i < CAPACITY / 256; i++) {
        snprintf(key, sizeof key, "c:%d", i);
        fill(key);
        assert_in_range(store.used, 1, CAPACITY);
    }
    assert_string_equal(cached("GET c:0"), "");
    assert_string_equal(cached("GET c:20"), VALUE);
}

static void entry_serves_only_its_own_url(void **state)
{
    struct cache_source other = store_source(&store, "redis://other", 0);

    (void)state;
    pass(FK_MS(250)); /* the tracker renews the lease, which the two sources share here */
    fill("c:1");
    assert_int_equal(store_find(&store, &other, FK_LIT("c:1")).len, 0);
}

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(values_and_missing_keys_are_cached),
        CACHE_TEST(key_without_the_prefix_costs_no_pttl_and_is_not_cached),
        CACHE_TEST(reply_that_disagrees_with_its_ttl_is_not_cached),
        CACHE_TEST(entry_expires_with_its_key_or_at_the_maximum_age),
        CACHE_TEST(write_invalidates_even_if_its_reply_is_lost),
        CACHE_TEST(script_or_flush_invalidates_every_key),
        CACHE_TEST(invalidation_that_overtakes_a_value_keeps_it_out),
        CACHE_TEST(entries_are_not_served_while_pings_go_unanswered),
        CACHE_TEST(lost_tracking_link_empties_the_cache),
        CACHE_TEST(worker_with_other_settings_stops_hits_and_leaves_the_cache_empty),
        CACHE_TEST(oldest_entry_is_evicted_at_the_capacity),
        CACHE_TEST(entry_serves_only_its_own_url),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
