/* The bytes of a saved job, spelt out, since an upgrade reads those of an earlier program. */
#include "tests/unit/gateway/fake_session.h"
#include "worker/gateway/http/handler.h"

#include <fyke/migration.h>

/* A pipeline with one result and one command left. `redis_name` is NULL in version 1. */
static void take_over(uint64_t kind, const char *redis_name)
{
    struct gateway core = { .principals = &principal, .principal_count = 1 };
    const uint64_t id_format_and_flags[] = { 7, 0, true, false, true, false };
    fk_buf state = { 0 };

    fk_save_number(&state, kind);
    fk_save_bytes(&state, principal.token);
    fk_save_bytes(&state, FK_LIT("")); /* the origin */
    for (size_t i = 0; i < sizeof id_format_and_flags / sizeof *id_format_and_flags; i++)
        fk_save_number(&state, id_format_and_flags[i]);
    fk_save_bytes(&state, FK_LIT("[{\"result\":1}"));
    if (redis_name)
        fk_save_bytes(&state, fk_text(redis_name));
    fk_save_number(&state, 0); /* when a blocking command times out */
    put_commands(&state, "INCR a");

    gateway_take_over(&(struct http_gateway){ .core = &core }, fk_buf_bytes(&state));
    fk_buf_clear(&state);
}

static void version_1_is_read(void **state)
{
    (void)state;
    take_over(1, NULL);
    reply(expect_command("INCR a"), ":2\r\n");
}

static void version_2_is_read_and_names_its_redis(void **state)
{
    (void)state;
    take_over(3, "elsewhere/0");
    expect_no_command();
    take_over(3, principal.redis_name);
    reply(expect_command("INCR a"), ":2\r\n");
}

static void an_unknown_kind_runs_nothing(void **state)
{
    (void)state;
    take_over(99, principal.redis_name);
    expect_no_command();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SESSION_TEST(version_1_is_read),
        SESSION_TEST(version_2_is_read_and_names_its_redis),
        SESSION_TEST(an_unknown_kind_runs_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
