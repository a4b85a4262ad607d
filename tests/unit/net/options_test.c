/* The options that the kernel keeps, on both ends of a connection. */
#include "lib/net/socket.h"
#include "tests/unit/net/fixture.h"

#include <netinet/tcp.h>
#include <stdlib.h>

static int ends[2]; /* the accepted channel's descriptor, and the client's */
static int active;

static void note_descriptor(fk_ctx *ctx)
{
    *(int *)fk_config(ctx) = fk_channel_descriptor(ctx);
    active++;
}

static void connect_with(const char *address, fk_socket_options options)
{
    static const fk_handler noter = { .on_active = note_descriptor };
    static const fk_stage accepted[] = { { .handler = &noter, .cfg = &ends[0] }, { 0 } };
    static const fk_stage client[] = { { .handler = &noter, .cfg = &ends[1] }, { 0 } };
    static fk_listener listener;
    fk_ref ref;

    active = 0;
    listener = (fk_listener){ .address = address, .pipeline = accepted, .socket = options };
    assert_int_equal(fk_listen(loop, &listener, &ref), 0);
    assert_int_equal(fk_connect(loop, address_of(ref), client, &options, NULL), 0);
    TURN_UNTIL(active == 2);
}

static void assert_both_have(int level, int name, int expected)
{
    for (int i = 0; i < 2; i++) {
        int value;
        assert_int_equal(getsockopt(ends[i], level, name, &value, &(socklen_t){ sizeof value }), 0);
        assert_int_equal(value, expected);
    }
}

static void by_default_nothing_is_delayed_and_silence_is_probed(void **state)
{
    (void)state;
    connect_with("127.0.0.1:0", (fk_socket_options){ 0 });
    assert_both_have(IPPROTO_TCP, TCP_NODELAY, 1);
    assert_both_have(SOL_SOCKET, SO_KEEPALIVE, 1);
    assert_both_have(IPPROTO_TCP, TCP_KEEPIDLE, 300);
    free_loop();
}

static void both_defaults_can_be_turned_off(void **state)
{
    (void)state;
    connect_with("127.0.0.1:0", (fk_socket_options){ .nagle = true, .keepalive = -1 });
    assert_both_have(IPPROTO_TCP, TCP_NODELAY, 0);
    assert_both_have(SOL_SOCKET, SO_KEEPALIVE, 0);
    free_loop();
}

/* The kernel doubles a buffer's size, for its own bookkeeping. */
static const fk_socket_options given = { .keepalive = 77,
                                         .send_buffer = 20000,
                                         .receive_buffer = 30000 };

static void given_figures_reach_a_tcp_socket(void **state)
{
    (void)state;
    connect_with("127.0.0.1:0", given);
    assert_both_have(IPPROTO_TCP, TCP_KEEPIDLE, given.keepalive);
    assert_both_have(SOL_SOCKET, SO_SNDBUF, 2 * given.send_buffer);
    assert_both_have(SOL_SOCKET, SO_RCVBUF, 2 * given.receive_buffer);
    free_loop();
}

static void a_unix_socket_takes_the_one_option_that_it_heeds(void **state)
{
    (void)state;
    char folder[] = "/tmp/fyke-XXXXXX";
    char address[64];

    snprintf(address, sizeof address, "unix:%s/socket", mkdtemp(folder));
    connect_with(address, given);
    assert_both_have(SOL_SOCKET, SO_SNDBUF, 2 * given.send_buffer);
    free_loop();
    assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(by_default_nothing_is_delayed_and_silence_is_probed),
        LOOP_TEST(both_defaults_can_be_turned_off),
        LOOP_TEST(given_figures_reach_a_tcp_socket),
        LOOP_TEST(a_unix_socket_takes_the_one_option_that_it_heeds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
