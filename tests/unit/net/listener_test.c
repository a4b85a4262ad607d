/* Listening and accepting on one loop. */
#include "tests/unit/net/fixture.h"

#include <stdlib.h>
#include <sys/resource.h>

static fk_ref listen_with(const fk_listener *listener)
{
    fk_ref ref;

    assert_int_equal(fk_listen(loop, listener, &ref), 0);
    journal[0] = '\0';
    return ref;
}

static void assert_echoes(const char *address)
{
    peer = dial(address);
    peer_sends("hello");
    shutdown(peer, SHUT_WR);
    TURN_UNTIL(peer_is_at_end());
    assert_bytes(fk_buf_bytes(&received), "hello");
    fk_buf_clear(&received);
    close(peer);
    peer = -1;
}

static void a_listener_is_active_once_bound_and_serves_until_closed(void **state)
{
    (void)state;
    fk_listener listener = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(ECHO) };
    fk_ref ref = listen_with(&listener);
    int bound, closed;

    await(fk_when_active(fk_ref_get(ref)), &bound);
    await(fk_when_closed(fk_ref_get(ref)), &closed);
    listener.address = address_of(ref);
    assert_echoes(listener.address);
    assert_int_equal(bound, 0);
    assert_int_equal(fk_listen(loop, &listener, NULL), -EADDRINUSE);
    fk_close(fk_ref_get(ref));
    TURN_UNTIL(closed == 0);
    assert_echoes(address_of(listen_with(&listener)));
    free_loop();
}

static void ipv6_is_served(void **state)
{
    (void)state;
    fk_listener listener = { .address = "[::1]:0", .pipeline = FK_PIPELINE(ECHO) };
    fk_ref ref;
    int err = fk_listen(loop, &listener, &ref);

    if (!err)
        assert_echoes(address_of(ref));
    free_loop();
    if (err == -EADDRNOTAVAIL || err == -EAFNOSUPPORT)
        skip();
    assert_int_equal(err, 0);
}

static void a_unix_socket_replaces_only_an_abandoned_one_and_is_removed(void **state)
{
    (void)state;
    char folder[] = "/tmp/fyke-XXXXXX";
    char text[64];
    fk_listener listener = { .address = text, .pipeline = FK_PIPELINE(ECHO) };
    fk_address address;
    int abandoned;

    snprintf(text, sizeof text, "unix:%s/socket", mkdtemp(folder));
    assert_int_equal(fk_address_parse(&address, text), 0);
    close(creat(address.local.sun_path, 0600));
    assert_int_equal(fk_listen(loop, &listener, NULL), -EADDRINUSE);
    assert_int_equal(unlink(address.local.sun_path), 0);

    assert_int_equal(fk__listener_bind(&address, &listener, &abandoned), 0);
    assert_int_equal(fk_listen(loop, &listener, NULL), -EADDRINUSE);
    close(abandoned);
    listen_with(&listener);
    assert_echoes(text);
    free_loop();
    assert_int_equal(rmdir(folder), 0);
}

static void a_bad_listener_is_refused(void **state)
{
    (void)state;
    const fk_stage *echo = FK_PIPELINE(ECHO);
    const fk_listener bad[] = {
        { .address = "127.0.0.1:0" },
        { .pipeline = echo },
        { .address = "127.0.0.1:70000", .pipeline = echo },
        { .address = "127.0.0.1:0",
          .pipeline = echo,
          .socket = { .high_water = 1, .low_water = 2 } },
    };

    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(fk_listen(loop, &bad[i], NULL), -EINVAL);
    free_loop();
}

static void a_connection_has_its_addresses_from_the_start(void **state)
{
    (void)state;
    fk_listener listener = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(APP) };
    fk_address expected = { .len = sizeof expected.ipv4 };
    fk_address actual;

    peer = dial(address_of(listen_with(&listener)));
    TURN_UNTIL(app());
    assert_int_equal(getsockname(peer, &expected.any, &expected.len), 0);
    assert_int_equal(fk_peer_address(app(), &actual), 0);
    assert_int_equal(actual.ipv4.sin_port, expected.ipv4.sin_port);
    free_loop();
}

static int in_batch;

static void count_and_refuse(fk_ctx *ctx, fk_msg msg)
{
    (void)ctx;
    (void)msg;
    in_batch++;
}

static void note_batch(fk_ctx *ctx)
{
    (void)ctx;
    size_t len = strlen(journal);

    snprintf(journal + len, sizeof journal - len, "%d ", in_batch);
    in_batch = 0;
}

static void connections_come_in_batches_and_a_filter_can_refuse_them(void **state)
{
    (void)state;
    static const fk_handler filter = { .on_read = count_and_refuse,
                                       .on_read_complete = note_batch };
    char text[64];
    fk_listener listener = { .address = text,
                             .pipeline = FK_PIPELINE(APP),
                             .filters = FK_PIPELINE({ .handler = &filter }) };
    char folder[] = "/tmp/fyke-XXXXXX";

    snprintf(text, sizeof text, "unix:%s/socket", mkdtemp(folder));
    listen_with(&listener);
    for (int i = 0; i < 39; i++)
        close(dial(text));
    peer = dial(text);
    TURN_UNTIL(peer_is_at_end());
    assert_journal("16 16 8 ");
    assert_null(app());
    free_loop();
    rmdir(folder);
}

static void a_paused_listener_leaves_connections_waiting(void **state)
{
    (void)state;
    fk_listener listener = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(APP) };
    fk_ref ref = listen_with(&listener);

    fk_pause(fk_ref_get(ref));
    peer = dial(address_of(ref));
    TURN_UNTIL(loop_is_idle());
    assert_null(app());
    fk_resume(fk_ref_get(ref));
    TURN_UNTIL(app());
    free_loop();
}

static void with_no_descriptor_left_the_loop_sleeps_and_accepts_later(void **state)
{
    (void)state;
    fk_listener listener = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(APP) };
    fk_ref ref = listen_with(&listener);
    struct rlimit limit;

    peer = dial(address_of(ref));
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }), 0);
    TURN_UNTIL(fk_is_paused(fk_ref_get(ref)) && loop_is_idle());
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_null(app());
    TURN_UNTIL(app());
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_listener_is_active_once_bound_and_serves_until_closed),
        LOOP_TEST(ipv6_is_served),
        LOOP_TEST(a_unix_socket_replaces_only_an_abandoned_one_and_is_removed),
        LOOP_TEST(a_bad_listener_is_refused),
        LOOP_TEST(a_connection_has_its_addresses_from_the_start),
        LOOP_TEST(connections_come_in_batches_and_a_filter_can_refuse_them),
        LOOP_TEST(a_paused_listener_leaves_connections_waiting),
        LOOP_TEST(with_no_descriptor_left_the_loop_sleeps_and_accepts_later),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
