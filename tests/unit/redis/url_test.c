/* Reading Redis URLs. Nothing here connects. */
#include "lib/redis/url.h"
#include "tests/support/unit.h"

#include <fyke/redis.h>

#include <errno.h>
#include <stdio.h>

static fk__redis_url url;

static void assert_credential(const fk__credential *credential, fk_bytes expected)
{
    assert_int_equal(credential->len, expected.len);
    assert_memory_equal(credential->bytes, expected.ptr, expected.len);
}

static void every_form_is_read(void **state)
{
    static const struct {
        const char *text, *address, *user, *password;
        int database;
    } forms[] = {
        { NULL, "127.0.0.1:6379", "", "", 0 },
        { "redis://cache", "cache:6379", "", "", 0 },
        { "REDIS://my_cache.example:7000/", "my_cache.example:7000", "", "", 0 },
        { "redis://[::1]/2", "[::1]:6379", "", "", 2 },
        { "redis://:pw@[::1]:7000/15/", "[::1]:7000", "", "pw", 15 },
        { "redis://ann@10.0.0.1:1", "10.0.0.1:1", "ann", "", 0 },
        { "redis://a%3Ab:p%40%2fw@host", "host:6379", "a:b", "p@/w", 0 },
        { "redis://ann:p@:/?#+\\n é@host/1", "host:6379", "ann", "p@:/?#+\\n é", 1 },
        { "unix:redis.sock", "unix:redis.sock", "", "", 0 },
        { "unix:/run/a@b/100%", "unix:/run/a@b/100%", "", "", 0 },
        { "unix:///run/a@b", "unix:/run/a@b", "", "", 0 },
        { "unix://ann:pw@/run/redis?db=4", "unix:/run/redis", "ann", "pw", 4 },
        { "valkey://:pw@host/3", "host:6379", "", "pw", 3 },
        { "redis://host?db=2", "host:6379", "", "", 2 },
        { "redis://host/2?database=2&", "host:6379", "", "", 2 },
        { "redis://host:1/?password=p@ss%26&username=ann", "host:1", "ann", "p@ss&", 0 },
        { "redis://ann@host?db=1&password=p@ss", "host:6379", "ann", "p@ss", 1 },
        { "redis://:pw@host?family=0&protocol=2&ssl=false", "host:6379", "", "pw", 0 },
        { "rediss://host?ssl_cert_reqs=required", "host:6379", "", "", 0 },
        { "redis+unix:///run/redis?db=5&pass=pw", "unix:/run/redis", "", "pw", 5 },
        { "unix:/run/why?", "unix:/run/why?", "", "", 0 },
    };

    (void)state;
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        assert_null(fk__redis_url_parse(&url, forms[i].text));
        assert_string_equal(url.hosts, forms[i].address);
        assert_credential(&url.user, fk_text(forms[i].user));
        assert_credential(&url.password, fk_text(forms[i].password));
        assert_int_equal(url.database, forms[i].database);
    }
}

static void any_password_survives_percent_encoding(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 2000; round++) {
        uint64_t seed = round;
        unsigned char password[16];
        char text[128] = "redis://:";
        char *end = strchr(text, '\0');
        for (size_t i = 0; i < sizeof password; i++) {
            int byte = password[i] = (unsigned char)random_next(&seed);
            bool escaped = byte == 0 || byte == '%' || random_below(&seed, 2);
            end += sprintf(end, escaped ? "%%%02x" : "%c", byte);
        }
        sprintf(end, "@host");
        assert_null(fk__redis_url_parse(&url, text));
        assert_credential(&url.password, fk_view(password, sizeof password));
    }
}

static void assert_refused(const char *text, const char *cause)
{
    const char *problem = fk_redis_check_url(text);

    if (!problem || !strstr(problem, cause))
        fail_msg("%s: %s", text, problem ? problem : "accepted");
}

static void bad_url_is_refused_with_its_cause(void **state)
{
    char text[FK_REDIS_URL_SIZE + 1];

    (void)state;
    assert_refused("", "a URL like");
    assert_refused("localhost:6379", "a URL like");
    assert_refused("rediss://host:0", "port");
    assert_refused("redis://host:0", "port");
    assert_refused("redis://host:65536", "port");
    assert_refused("redis://user:password", "port");
    assert_refused("redis://::1", "host");
    assert_refused("redis://[::1", "host");
    assert_refused("redis://two words", "host");
    assert_refused("rediss://unix:6379", "not called unix");
    assert_refused("redis://host/-1", "database");
    assert_refused("redis://host/one", "database");
    assert_refused("redis://host/1?db=2", "one database");
    assert_refused("redis://:a@host?password=b", "one password");
    assert_refused("redis://host?timeout=5", "'timeout'");
    assert_refused("redis://host?protocol=3", "'protocol'");
    assert_refused("rediss://host?ssl_cert_reqs=none", "'ssl_cert_reqs'");
    assert_refused("rediss://host?ssl=false", "'ssl'");
    assert_refused("unix:/run/redis?ssl=true", "'ssl'");
    assert_refused("rediss://host/#insecure", "#fragment");
    assert_refused("redis://host?secret", "NAME=VALUE");
    assert_refused("redis://:100%@host", "%25");
    assert_refused("redis://a,,b", "comma");
    assert_refused("redis://a,b:0", "port");
    assert_refused("redis://a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a", "16 hosts");
    assert_refused("redis+sentinel://a,b", "master's name");
    assert_refused("redis+sentinel://a/two%0Alines", "control character");
    assert_refused("redis+sentinel://a/main/one", "database");
    assert_refused("redis://host?sentinel_password=x", "'sentinel_password'");
    assert_refused("redis://host?tls_alias=other", "rediss://");
    assert_refused("rediss://host?tls_alias=10.0.0.1", "host name");
    assert_refused("unix:", "path");
    snprintf(text, sizeof text, "unix:%0108d", 0);
    assert_refused(text, "path");
    snprintf(text, sizeof text, "redis://x%0300d", 0);
    assert_refused(text, "host");
    snprintf(text, sizeof text, "redis://x%0249d,x%0249d,x%0249d,x%0249d", 0, 0, 0, 0);
    assert_null(fk__redis_url_parse(&url, text));
    snprintf(text, sizeof text, "redis://x%0249d,x%0249d,x%0249d,x%0250d", 0, 0, 0, 0);
    assert_refused(text, "1023 bytes");
    snprintf(text, sizeof text, "redis://%04088d", 0);
    assert_refused(text, "4095");
}

static void first_name_in_a_rediss_url_is_the_alias(void **state)
{
    static const char *const cases[][2] = {
        { "rediss://u:p@db.example:6380/1", "db.example" },
        { "REDISS://[::1]:1", "" },
        { "rediss://", "" },
        { "rediss://10.0.0.1,a.example,b.example", "a.example" },
        { "rediss://a.example?tls_alias=b.example", "b.example" },
        { "valkeys://db.example", "db.example" },
        { "redis://db.example?ssl=True", "db.example" },
    };

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(fk__redis_url_parse(&url, cases[i][0]));
        assert_string_equal(url.tls_alias, cases[i][1]);
        assert_true(fk_redis_url_has_tls(cases[i][0]));
    }
    assert_false(fk_redis_url_has_tls("redis://db.example"));
    assert_false(fk_redis_url_has_tls("valkey://db.example"));
}

static void sentinel_url_has_hosts_a_name_and_two_sets_of_credentials(void **state)
{
    const char *text = "rediss+sentinel://ann:p,w@a,[::1]:7,10.0.0.1/my%2Fmain/3"
                       "?sentinel_username=bob&sentinel_password=x@y";
    fk_redis_endpoint endpoint;

    (void)state;
    assert_null(fk__redis_url_parse(&url, text));
    assert_int_equal(url.host_count, 3);
    assert_string_equal(fk__redis_url_address(&url, 1), "[::1]:7");
    assert_string_equal(fk__redis_url_address(&url, 2), "10.0.0.1:26379");
    assert_credential(&url.user, FK_LIT("ann"));
    assert_credential(&url.password, FK_LIT("p,w"));

    assert_null(fk__redis_url_parse_for_sentinels(&url, text));
    assert_credential(&url.user, FK_LIT("bob"));
    assert_credential(&url.password, FK_LIT("x@y"));
    assert_int_equal(url.database, 0);

    assert_int_equal(fk_redis_url_endpoint(&endpoint, text), 0);
    assert_string_equal(endpoint.address, "a:26379/my/main");
    assert_true(endpoint.has_sentinels && endpoint.tls && endpoint.database == 3);
}

static void another_address_keeps_the_rest(void **state)
{
    static const char *const cases[][2] = {
        { "redis://a", "redis://b:1" },
        { "valkeys://ann:pw@a:7/2", "rediss://ann:pw@b:1/2?tls_alias=a" },
        { "redis://a?db=3&password=x%3fpass=y&ssl=true", "rediss://:x%3fpass=y@b:1/3?tls_alias=a" },
        { "rediss://b:7,c", "rediss://b:1" },
        { "redis+sentinel://:pw@a,c/main/2?sentinel_password=x", "redis://:pw@b:1/2" },
        { "redis://name@a", "redis://name@b:1" },
        { "redis://name:@a", "redis://name:@b:1" },
        { "unix://:pw@/run/redis?db=4", "redis://:pw@b:1/4" },
    };
    char text[FK_REDIS_URL_SIZE];

    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(fk_redis_url_with_address(text, cases[i][0], "b:1"), 0);
        assert_string_equal(text, cases[i][1]);
    }
    assert_int_equal(fk_redis_url_with_address(text, "redis://a", "x@b:1"), -EINVAL);
    assert_int_equal(fk_redis_url_with_address(text, "redis://a", "b:1/5"), -EINVAL);
    assert_int_equal(fk_redis_url_with_address(text, "redis://a", "b:0"), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(first_name_in_a_rediss_url_is_the_alias),
        cmocka_unit_test(sentinel_url_has_hosts_a_name_and_two_sets_of_credentials),
        cmocka_unit_test(every_form_is_read),
        cmocka_unit_test(another_address_keeps_the_rest),
        cmocka_unit_test(any_password_survives_percent_encoding),
        cmocka_unit_test(bad_url_is_refused_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
