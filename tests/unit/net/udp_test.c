#include "lib/net/udp.h"
#include "tests/unit/net/fixture.h"

#include <poll.h>
#include <sys/syscall.h>

/* Loopback never fills a send buffer, so the test acts that out. */
static bool kernel_is_full;
static int sends;

int sendmmsg(int fd, struct mmsghdr *vmessages, unsigned vlen, int flags)
{
    sends++;
    if (!kernel_is_full)
        return (int)syscall(SYS_sendmmsg, fd, vmessages, vlen, flags);
    errno = EAGAIN;
    return -1;
}

static fk_ref listener;
static fk_msg last; /* that was read */
static int reads, last_error;

static void record(fk_ctx *ctx, fk_msg msg)
{
    reads++;
    fk_msg_drop(&last);
    assert_int_equal(fk_msg_keep(&last, msg), 0);
    fk_fire_read(ctx, msg);
}

static void record_error(fk_ctx *ctx, int err)
{
    last_error = err;
    fk_fire_error(ctx, err);
}

static void forget(fk_ctx *ctx)
{
    (void)ctx;
    fk_msg_drop(&last);
}

static const fk_handler recorder = {
    .on_added = remember, .on_removed = forget, .on_read = record, .on_error = record_error
};

static const fk_datagram *last_read(void)
{
    return FK_AS(fk_datagram, last);
}

static int open_udp_loop(void **state)
{
    kernel_is_full = false;
    sends = reads = last_error = 0;
    return open_loop(state);
}

#define UDP_TEST(test) cmocka_unit_test_setup(test, open_udp_loop)

static void connect_peer(const char *host)
{
    char text[FK_ADDRESS_TEXT_SIZE];
    fk_address address;

    snprintf(text, sizeof text, "%s%s", host, strrchr(address_of(listener), ':'));
    assert_int_equal(fk_address_parse(&address, text), 0);
    peer = socket(address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    assert_int_equal(connect(peer, &address.any, address.len), 0);
}

static void listen_with(const char *address, fk_socket_options options, fk_stage last_stage)
{
    fk_listener config = { address, FK_PIPELINE({ .handler = &recorder }, last_stage),
                           .socket = options };

    assert_int_equal(fk_listen(loop, &config, &listener), 0);
}

static void start_echo(fk_socket_options options)
{
    listen_with("udp:127.0.0.1:0", options, (fk_stage)ECHO);
    connect_peer("127.0.0.1");
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

static void assert_peer_gets(const char *expected)
{
    char text[256];

    TURN_UNTIL(is_readable(peer));
    ssize_t len = recv(peer, text, sizeof text, 0);
    assert_bytes(fk_view(text, (size_t)len), expected);
}

/* Binds `peer`, and connects a channel to it. */
static void start_client(const fk_socket_options *options)
{
    char text[FK_ADDRESS_TEXT_SIZE], address_text[2 * FK_ADDRESS_TEXT_SIZE];
    fk_address address;

    assert_int_equal(fk_address_parse(&address, "127.0.0.1:0"), 0);
    peer = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(peer, &address.any, address.len), 0);
    assert_int_equal(getsockname(peer, &address.any, &address.len), 0);
    snprintf(address_text, sizeof address_text, "udp:%s", fk_address_format(&address, text));
    assert_int_equal(
        fk_connect(loop, address_text, FK_PIPELINE({ .handler = &recorder }), options, NULL), 0);
}

static void a_batch_is_answered_in_order_by_one_send(void **state)
{
    (void)state;
    start_echo((fk_socket_options){ 0 });
    peer_sends("one");
    peer_sends("");
    peer_sends("three");

    assert_peer_gets("one");
    assert_peer_gets("");
    assert_peer_gets("three");
    assert_int_equal(sends, 1);
    free_loop();
}

static void a_datagram_names_both_of_its_ends(void **state)
{
    static const char *const cases[][2] = { { "udp:0.0.0.0:0", "127.0.0.5" },
                                            { "udp:127.0.0.5:0", "127.0.0.5" },
                                            { "udp:[::]:0", "[::1]" } };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        fk_address sender = { .len = sizeof sender.local }, receiver = sender;
        assert_int_equal(open_udp_loop(state), 0);
        listen_with(cases[i][0], (fk_socket_options){ 0 }, (fk_stage)ECHO);
        connect_peer(cases[i][1]);
        peer_sends("x");
        assert_peer_gets("x");

        assert_int_equal(getsockname(peer, &sender.any, &sender.len), 0);
        assert_int_equal(getpeername(peer, &receiver.any, &receiver.len), 0);
        assert_memory_equal(&last_read()->peer, &sender, sizeof sender.len + sender.len);
        assert_memory_equal(&last_read()->local, &receiver, sizeof receiver.len + receiver.len);
        free_loop();
    }
}

static void a_datagram_that_was_cut_short_is_an_error(void **state)
{
    (void)state;
    start_echo((fk_socket_options){ .max_datagram = 4 });
    peer_sends("12345");
    peer_sends("1234");

    assert_peer_gets("1234");
    assert_int_equal(reads, 1);
    assert_int_equal(last_error, -EMSGSIZE);
    free_loop();
}

static void echo_and_pause(fk_ctx *ctx, fk_msg msg)
{
    fk_write(ctx, msg);
    fk_pause(ctx);
}

static void a_pause_holds_the_rest_of_a_batch(void **state)
{
    static const fk_handler pauser = { .on_read = echo_and_pause };
    char text[16];

    (void)state;
    listen_with("udp:0", (fk_socket_options){ 0 }, (fk_stage){ .handler = &pauser });
    connect_peer("127.0.0.1");
    for (int i = 0; i < 70; i++) {
        snprintf(text, sizeof text, "%d", i);
        peer_sends(text);
    }
    for (int i = 0; i < 70; i++) {
        snprintf(text, sizeof text, "%d", i);
        assert_peer_gets(text);
        if (i == 0)
            TURN_UNTIL(loop_is_idle());
        assert_int_equal(reads, i + 1);
        fk_resume(fk_ref_get(listener));
    }
    free_loop();
}

static void a_write_that_fails_costs_only_itself(void **state)
{
    (void)state;
    start_echo((fk_socket_options){ 0 });
    peer_sends("x");
    assert_peer_gets("x");

    fk_datagram to_port_0 = *last_read();
    to_port_0.peer.ipv4.sin_port = 0;
    fk_datagram too_long = *last_read(), too_long_for_ipv4 = too_long;
    too_long.bytes = pattern(0, 70000);
    too_long_for_ipv4.bytes = pattern(0, 65508);
    fk_bytes no_peer = FK_LIT("x");
    const struct {
        fk_msg msg;
        int err;
    } cases[] = { { FK_MSG(fk_datagram, &to_port_0), -EINVAL },
                  { FK_MSG(fk_datagram, &too_long), -EMSGSIZE },
                  { FK_MSG(fk_datagram, &too_long_for_ipv4), -EMSGSIZE },
                  { FK_MSG(fk_bytes, &no_peer), -EDESTADDRREQ },
                  { FK_MSG(fk_hangup, &(fk_hangup){ 0 }), -EINVAL } };

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int before, across, after;
        last_error = 0;
        fk_datagram_reply(app(), last_read(), FK_LIT("before"));
        await(fk_when_written(app()), &before);
        fk_write(app(), cases[i].msg);
        await(fk_when_written(app()), &across);
        fk_datagram_reply(app(), last_read(), FK_LIT("after"));
        await(fk_when_written(app()), &after);

        assert_peer_gets("before");
        assert_peer_gets("after");
        TURN_UNTIL(after != PENDING && last_error);
        assert_int_equal(last_error, cases[i].err);
        assert_int_equal(across, cases[i].err);
        assert_true(before == 0 && after == 0);
    }
    free_loop();
}

static void a_listener_that_cannot_send_stops_reading(void **state)
{
    (void)state;
    start_echo((fk_socket_options){ .high_water = 1000 });
    kernel_is_full = true;
    for (int i = 0; i < 100; i++)
        peer_sends("x");
    TURN_UNTIL(!fk_is_writable(app()));
    for (int i = 0; i < 10; i++)
        fk_loop_turn(loop, 0);
    assert_in_range(fk_queued_output(app()), 1000, 1200);

    kernel_is_full = false;
    for (int i = 0; i < 100; i++)
        assert_peer_gets("x");
    assert_true(fk_is_writable(app()));
    assert_int_equal(last_error, 0);
    free_loop();
}

static void output_is_bounded_and_a_close_sends_it(void **state)
{
    (void)state;
    start_client(&(fk_socket_options){ .max_queued = 1000 });
    kernel_is_full = true;
    for (int i = 0; i < 1000; i++)
        fk_write_bytes(app(), FK_LIT("x"));
    TURN_UNTIL(last_error && fk_is_active(app()));
    assert_int_equal(last_error, -ENOBUFS);
    assert_in_range(fk_queued_output(app()), 1000, 1200);

    fk_close(app());
    fk_loop_turn(loop, 0);
    assert_non_null(app());
    kernel_is_full = false;
    assert_peer_gets("x");
    TURN_UNTIL(!app());
    free_loop();
}

static void output_that_does_not_move_is_dropped(void **state)
{
    (void)state;
    start_client(&(fk_socket_options){ .write_timeout = FK_MS(10) });
    kernel_is_full = true;
    fk_write_bytes(app(), FK_LIT("stuck"));
    TURN_UNTIL(last_error);
    assert_int_equal(last_error, -ETIMEDOUT);

    kernel_is_full = false;
    fk_write_bytes(app(), FK_LIT("next"));
    assert_peer_gets("next");
    free_loop();
}

static void a_client_sends_bytes_and_chains_and_reads_datagrams(void **state)
{
    fk_chain chain = { 0 };
    fk_address address;

    (void)state;
    start_client(NULL);
    assert_int_equal(fk_chain_add(&chain, FK_LIT("cha")) | fk_chain_add(&chain, FK_LIT("in")), 0);
    fk_write_bytes(app(), FK_LIT("early"));
    fk_write(app(), FK_MSG(fk_chain, &chain));
    fk_chain_clear(&chain);
    assert_peer_gets("early");
    assert_peer_gets("chain");

    assert_int_equal(fk_local_address(app(), &address), 0);
    assert_int_equal(connect(peer, &address.any, address.len), 0);
    peer_sends("reply");
    TURN_UNTIL(reads == 1);
    assert_bytes(last_read()->bytes, "reply");
    fk_datagram_reply(app(), last_read(), FK_LIT("again"));
    assert_peer_gets("again");
    free_loop();
}

/* A connected socket takes nothing from others, so the kernel answers them as for a closed port. */
static void a_client_outlasts_a_closed_port(void **state)
{
    fk_address address = { .len = sizeof address.local };

    (void)state;
    start_client(NULL);
    assert_int_equal(getsockname(peer, &address.any, &address.len), 0);
    assert_int_equal(connect(peer, &address.any, address.len), 0);
    fk_write_bytes(app(), FK_LIT("lost"));
    TURN_UNTIL(last_error);
    assert_int_equal(last_error, -ECONNREFUSED);

    /* This time a send finds the error, before a read does. */
    fk_write_bytes(app(), FK_LIT("lost"));
    fk_flush(app());
    assert_int_equal(fk_local_address(app(), &address), 0);
    assert_int_equal(connect(peer, &address.any, address.len), 0);
    fk_write_bytes(app(), FK_LIT("found"));
    fk_flush(app());
    assert_peer_gets("found");
    free_loop();
}

static void a_client_looks_a_name_up(void **state)
{
    fk_address address;

    (void)state;
    listen_with("udp:localhost:0", (fk_socket_options){ 0 }, (fk_stage)ECHO);
    assert_int_equal(fk_local_address(app(), &address), 0);
    char text[64];
    snprintf(text, sizeof text, "udp:localhost:%d", ntohs(address.ipv4.sin_port));
    assert_int_equal(fk_connect(loop, text, FK_PIPELINE({ .handler = &recorder }), NULL, NULL), 0);
    fk_write_bytes(app(), FK_LIT("there and back"));
    TURN_UNTIL(reads == 2);
    assert_bytes(last_read()->bytes, "there and back");
    free_loop();
}

static void a_port_has_one_listener(void **state)
{
    char text[64];

    (void)state;
    start_echo((fk_socket_options){ 0 });
    snprintf(text, sizeof text, "udp:%s", address_of(listener));
    fk_listener second = { .address = text, .pipeline = FK_PIPELINE(ECHO) };
    assert_int_equal(fk_listen(loop, &second, NULL), -EADDRINUSE);
    second.address = "udp:unix:/nowhere";
    assert_int_equal(fk_listen(loop, &second, NULL), -EINVAL);
    free_loop();
}

static void the_queue_holds_4_mib_by_default(void **state)
{
    (void)state;
    start_client(NULL);
    kernel_is_full = true;
    for (int i = 0; i < 4100; i++)
        fk_write_bytes(app(), pattern(0, 1000));
    TURN_UNTIL(last_error);
    assert_int_equal(last_error, -ENOBUFS);
    assert_in_range(fk_queued_output(app()), 4 << 20, (4 << 20) + 1100);
    free_loop();
}

static void ipv6_carries_65527_bytes(void **state)
{
    (void)state;
    listen_with("udp:[::1]:0", (fk_socket_options){ 0 }, (fk_stage)ECHO);
    connect_peer("[::1]");
    peer_sends("x");
    assert_peer_gets("x");

    fk_datagram_reply(app(), last_read(), pattern(0, 65528));
    fk_datagram_reply(app(), last_read(), pattern(0, 65527));
    TURN_UNTIL(last_error && is_readable(peer));
    assert_int_equal(last_error, -EMSGSIZE);
    assert_int_equal(recv(peer, NULL, 0, MSG_TRUNC), 65527);
    free_loop();
}

static int receive_buffer_of(int fd)
{
    int size;

    assert_int_equal(getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, &(socklen_t){ sizeof size }), 0);
    return size;
}

static void a_worker_resizes_the_buffer_of_a_socket_that_it_inherits(void **state)
{
    fk__listener_config config = { .pipeline = FK_PIPELINE(ECHO) };
    fk_address address;
    fk__udp *udp;

    (void)state;
    assert_int_equal(fk_address_parse(&address, "127.0.0.1:0"), 0);
    int inherited = fk__udp_bind(&address, &(fk_socket_options){ .receive_buffer = 8192 }, false);
    peer = fk__udp_bind(&address, &config.options, false);
    assert_true(receive_buffer_of(inherited) < receive_buffer_of(peer));

    assert_int_equal(fk__udp_serve(&udp, loop, inherited, &config), 0);
    assert_int_equal(receive_buffer_of(inherited), receive_buffer_of(peer));
    fk__udp_drain(udp);
    free_loop();
    fk__udp_free(udp);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        UDP_TEST(a_batch_is_answered_in_order_by_one_send),
        cmocka_unit_test(a_datagram_names_both_of_its_ends),
        UDP_TEST(a_datagram_that_was_cut_short_is_an_error),
        UDP_TEST(a_pause_holds_the_rest_of_a_batch),
        UDP_TEST(a_write_that_fails_costs_only_itself),
        UDP_TEST(a_listener_that_cannot_send_stops_reading),
        UDP_TEST(output_is_bounded_and_a_close_sends_it),
        UDP_TEST(output_that_does_not_move_is_dropped),
        UDP_TEST(a_client_sends_bytes_and_chains_and_reads_datagrams),
        UDP_TEST(a_client_outlasts_a_closed_port),
        UDP_TEST(a_client_looks_a_name_up),
        UDP_TEST(a_port_has_one_listener),
        UDP_TEST(the_queue_holds_4_mib_by_default),
        UDP_TEST(ipv6_carries_65527_bytes),
        UDP_TEST(a_worker_resizes_the_buffer_of_a_socket_that_it_inherits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
