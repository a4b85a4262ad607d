/* Which unfinished input is dropped when memory is short, and which does not. */
#include "tests/unit/net/fixture.h"

#include <fyke/socket.h>

#include <errno.h>

enum { CLIENTS = 5, MIB = 1 << 20 };

/* Each client's first byte takes 2 MiB, of the 12 that are spare. */
static struct client {
    fk_ctx *ctx;
    fk_buf held;
    size_t received;
    int fd;
    bool dropped;
} clients[CLIENTS];

static size_t joined;
static size_t size_held;

static struct client *client_of(fk_ctx *ctx)
{
    return *(struct client **)fk_state(ctx);
}

static int join(fk_ctx *ctx, const void *cfg)
{
    (void)cfg;
    clients[joined].ctx = ctx;
    *(struct client **)fk_state(ctx) = &clients[joined++];
    return 0;
}

static ssize_t hold(fk_ctx *ctx, fk_bytes in)
{
    assert_non_null(fk_buf_reserve(&client_of(ctx)->held, size_held - 64));
    client_of(ctx)->received += in.len;
    return (ssize_t)in.len;
}

static size_t held_input(fk_ctx *ctx)
{
    return client_of(ctx)->held.block ? size_held : 0;
}

static void release(fk_ctx *ctx)
{
    fk_buf_clear(&client_of(ctx)->held);
}

static void note_dropped(fk_ctx *ctx, int err)
{
    assert_int_equal(err, -ENOMEM);
    client_of(ctx)->dropped = true;
    release(ctx);
}

static void say(struct client *client, size_t size)
{
    static const char zeros[16 * 1024];
    size_t expected = client->received + size;

    assert_int_equal(write(client->fd, zeros, size), size);
    TURN_UNTIL(client->received == expected);
}

static void age(void)
{
    fk_time end = fk_clock_now() + FK_MS(500);
    TURN_UNTIL(fk_clock_now() > end);
}

/* They begin in the reverse order of their connections. */
static void stall_all(size_t size)
{
    static const fk_handler holder = { .state_size = sizeof(struct client *),
                                       .on_added = join,
                                       .on_removed = release,
                                       .on_decode = hold,
                                       .held_input = held_input,
                                       .on_error = note_dropped };
    static const fk_stage stages[] = { { .handler = &holder }, { 0 } };

    fk_loop_free(loop);
    assert_int_equal(fk_loop_new(&loop, &(fk_loop_options){ .memory = 16 * MIB }), 0);
    joined = 0;
    size_held = size;
    for (size_t i = 0; i < CLIENTS; i++) {
        clients[i] = (struct client){ 0 };
        assert_int_equal(serve_pair(stages), 0);
        clients[i].fd = peer;
    }
    peer = -1;
    for (size_t i = CLIENTS; i-- > 0;)
        say(&clients[i], 1);
    age();
}

static size_t wanted;

static void make_room(void *arg)
{
    (void)arg;
    fk__accepted_make_room(loop, wanted);
}

/* `expected` has an x for each client that is dropped, and a dot for each that is not. */
static void assert_dropped_for(size_t size, const char *expected)
{
    fk_task task = { .run = make_room };
    char found[CLIENTS + 1] = "";

    wanted = size;
    fk_task_queue(loop, &task);
    fk_loop_turn(loop, 0);
    free_loop();
    for (size_t i = 0; i < CLIENTS; i++) {
        found[i] = clients[i].dropped ? 'x' : '.';
        close(clients[i].fd);
    }
    assert_string_equal(found, expected);
}

static void oldest_go_first_though_they_trickle(void **state)
{
    (void)state;
    stall_all(2 * MIB);
    say(&clients[4], 1);
    assert_dropped_for(3 * MIB, "..xxx");
}

static void input_that_is_under_way_or_paused_stays(void **state)
{
    (void)state;
    stall_all(2 * MIB);
    fk_pause(clients[3].ctx);
    say(&clients[4], 16 * 1024);
    assert_dropped_for(3 * MIB, "xxx..");
}

static void none_goes_in_vain(void **state)
{
    (void)state;
    stall_all(2 * MIB);
    assert_dropped_for(13 * MIB, ".....");
}

static void none_goes_while_all_take_little(void **state)
{
    (void)state;
    stall_all(MIB / 8);
    assert_dropped_for(fk_loop_spare_memory(loop), ".....");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(oldest_go_first_though_they_trickle),
        LOOP_TEST(input_that_is_under_way_or_paused_stays),
        LOOP_TEST(none_goes_in_vain),
        LOOP_TEST(none_goes_while_all_take_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
