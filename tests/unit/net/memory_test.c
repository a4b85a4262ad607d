/* Channels' own memory counts against the loop's budget, and cannot take all of it. */
#include "tests/unit/net/fixture.h"

#include <fyke/offload.h>

enum { MIB = 1 << 20 };

static size_t connections;

static void count_connection(fk_ctx *ctx)
{
    (void)ctx;
    connections++;
}

static const fk_handler large = {
    .name = "large", .state_size = MIB, .on_active = count_connection, .on_read = fk_write
};

static void a_channel_is_counted_until_it_ends_and_a_handler_until_it_is_removed(void **state)
{
    (void)state;
    size_t before = fk_loop_spare_memory(loop);

    SERVE(APP);
    TURN_UNTIL(loop_is_idle());
    size_t bare = before - fk_loop_spare_memory(loop);
    assert_in_range(bare, 256, 512);

    assert_int_equal(fk_pipeline_add_last(app(), (fk_stage){ .handler = &large }), 0);
    assert_in_range(before - fk_loop_spare_memory(loop) - bare, MIB, MIB + 128);
    assert_int_equal(fk_pipeline_remove(app(), "large"), 0);
    assert_int_equal(before - fk_loop_spare_memory(loop), bare);

    assert_int_equal(fk_pipeline_add_last(app(), (fk_stage)FK_OFFLOAD(NULL, .handler = &large)), 0);
    assert_true(before - fk_loop_spare_memory(loop) - bare > MIB);
    fk_abort(app());
    TURN_UNTIL(!app());
    assert_int_equal(fk_loop_spare_memory(loop), before);
    free_loop();
}

static void assert_echoes(int client)
{
    char byte;

    assert_int_equal(write(client, "x", 1), 1);
    TURN_UNTIL(read(client, &byte, 1) == 1);
}

static void a_listener_waits_while_channels_take_half_of_the_budget(void **state)
{
    (void)state;
    enum { FITTING = 8 };
    fk_listener listener = { .address = "127.0.0.1:0",
                             .pipeline = FK_PIPELINE({ .handler = &large }) };
    int clients[FITTING + 1];
    fk_ref ref;

    fk_loop_free(loop);
    assert_int_equal(fk_loop_new(&loop, &(fk_loop_options){ .memory = 16 * MIB }), 0);
    assert_int_equal(fk_listen(loop, &listener, &ref), 0);
    connections = 0;
    for (size_t i = 0; i <= FITTING; i++)
        clients[i] = dial(address_of(ref));
    TURN_UNTIL(connections >= FITTING && loop_is_idle());
    assert_echoes(clients[0]);
    assert_int_equal(connections, FITTING);
    assert_true(fk_loop_spare_memory(loop) > 3 * MIB);

    close(clients[0]);
    assert_echoes(clients[FITTING]);
    for (size_t i = 1; i <= FITTING; i++)
        close(clients[i]);
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_channel_is_counted_until_it_ends_and_a_handler_until_it_is_removed),
        LOOP_TEST(a_listener_waits_while_channels_take_half_of_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
