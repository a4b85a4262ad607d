/* Writing a socket: order, water marks, limits, write futures and closing. */
#include "lib/loop/internal.h"
#include "lib/loop/sender.h"
#include "lib/net/cork.h"
#include "tests/unit/net/fixture.h"

enum { LARGE = 2 << 20 }; /* more than a socket pair holds */

static void output_waits_for_a_flush_or_the_end_of_the_turn(void **state)
{
    (void)state;
    SERVE(APP);
    fk_write_bytes(app(), FK_LIT("a"));
    assert_false(peer_has(1));
    assert_int_equal(fk_queued_output(app()), 1);
    fk_flush(app());
    assert_int_equal(fk_queued_output(app()), 0);
    assert_true(peer_has(1));
    fk_write_bytes(app(), FK_LIT("b"));
    fk_loop_turn(loop, 0);
    assert_true(peer_has(2));
    free_loop();
}

struct client {
    fk_ref ref;
    int peer;
    size_t written, received;
};

static bool has_all_in_order(struct client *client)
{
    char bytes[1 << 16];

    for (ssize_t len; (len = read(client->peer, bytes, sizeof bytes)) > 0;) {
        assert_memory_equal(bytes, pattern(client->received, (size_t)len).ptr, (size_t)len);
        client->received += (size_t)len;
    }
    return client->received == client->written || !fk_ref_get(client->ref);
}

static void act_at_random(struct client *client, size_t max_size, uint64_t *seed)
{
    fk_ctx *ctx = fk_ref_get(client->ref);
    size_t action = random_below(seed, 1000), size = random_below(seed, max_size);

    if (!ctx || !fk_is_open(ctx))
        return;
    if (action == 0) {
        fk_abort(ctx);
    } else if (action < 50) {
        fk_flush(ctx);
    } else {
        fk_write_bytes(ctx, pattern(client->written, size));
        client->written += size;
    }
}

enum { CLIENTS = 2 * FK__CORK_ENTRIES + 50 };
static struct client clients[CLIENTS];

static void serve_clients(void)
{
    struct rlimit files;

    assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
    files.rlim_cur = files.rlim_max;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &files), 0);
    for (size_t i = 0; i < CLIENTS; i++) {
        SERVE(APP);
        clients[i] = (struct client){ .ref = served, .peer = peer };
    }
}

static void free_clients(void)
{
    free_loop();
    for (size_t i = 0; i < CLIENTS - 1; i++)
        close(clients[i].peer);
}

/* The sockets outnumber the cork's entries, and their writes outgrow its buffer. */
static void interleaved_writes_reach_their_own_peers_in_order(void **state)
{
    (void)state;
    uint64_t seed = 1;

    serve_clients();
    for (size_t max_size = 10; max_size <= 10000; max_size *= 10) {
        for (size_t i = 0; i < 2 * (size_t)CLIENTS; i++)
            for (size_t repeats = 1 + random_below(&seed, 3); repeats > 0; repeats--)
                act_at_random(&clients[i * 7 % CLIENTS], max_size, &seed);
        for (size_t i = 0; i < CLIENTS; i++)
            TURN_UNTIL(has_all_in_order(&clients[i]));
    }
    free_clients();
}

/* Returns how many of the writes waited in the cork. */
static size_t broadcast(size_t size)
{
    for (size_t i = 0; i < CLIENTS; i++) {
        fk_write_bytes(fk_ref_get(clients[i].ref), pattern(clients[i].written, size));
        clients[i].written += size;
    }

    const fk__cork *cork = *fk__loop_cork(loop);
    size_t corked = cork->count;
    fk_loop_turn(loop, 0);
    for (size_t i = 0; i < CLIENTS; i++)
        assert_true(has_all_in_order(&clients[i]));
    assert_ptr_equal(cork->bytes, cork->own_bytes);
    return corked;
}

static void the_cork_grows_for_one_turn_if_a_broadcast_is_short(void **state)
{
    (void)state;
    serve_clients();
    assert_int_equal(broadcast(10), CLIENTS);
    assert_int_equal(broadcast(FK__CORK_SHORT_WRITE), CLIENTS);
    assert_in_range(broadcast(FK__CORK_SHORT_WRITE + 1), 1, FK__CORK_SIZE / FK__CORK_SHORT_WRITE);
    free_clients();
}

static void the_cork_grows_within_its_limit_and_the_memory_at_hand(void **state)
{
    (void)state;
    static fk__cork cork;
    size_t entries = 0;

    fk__cork_reset(&cork);
    assert_false(fk__cork_grow(&cork, FK__CORK_SIZE));
    for (; fk__cork_has_room(&cork) || fk__cork_grow(&cork, SIZE_MAX); entries++) {
        assert_int_equal(fk__cork_open(&cork, NULL, 1), entries + 1);
        fk__cork_add(&cork, pattern(entries, 1));
    }
    assert_int_equal(entries, 32768);
    for (size_t i = 0; i < entries; i++)
        assert_true(fk_equal(fk__cork_peek(&cork, (uint16_t)(i + 1)), pattern(i, 1)));
    fk__cork_reset(&cork);
    free_loop();
}

static void each_send_of_a_batch_has_its_own_result(void **state)
{
    (void)state;
    enum { SMALL, FULL, TOO_LARGE, GONE, COUNT };
    fk__send sends[COUNT];
    int ends[COUNT][2];

    for (size_t i = 0; i < COUNT; i++) { /* they block, which the sends must not */
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends[i]), 0);
        sends[i] = (fk__send){ .fd = ends[i][0], .bytes = pattern(0, i == TOO_LARGE ? LARGE : 5) };
    }
    while (send(ends[FULL][0], "x", 1, MSG_DONTWAIT) == 1)
        continue;
    shutdown(ends[GONE][1], SHUT_RD);

    fk__loop_send(loop, sends, COUNT);
    assert_int_equal(sends[SMALL].result, 5);
    assert_int_equal(sends[FULL].result, -EAGAIN);
    assert_in_range(sends[TOO_LARGE].result, 1, LARGE - 1);
    assert_int_equal(sends[GONE].result, -EPIPE);

    /* The kernel has let go of the socket, so the peer sees a close at once. */
    close(ends[SMALL][0]);
    assert_int_equal(recv(ends[SMALL][1], (char[6]){ 0 }, 6, MSG_DONTWAIT), 5);
    assert_int_equal(recv(ends[SMALL][1], (char[6]){ 0 }, 6, MSG_DONTWAIT), 0);
    for (size_t i = 0; i < COUNT; i++) {
        close(ends[i][1]);
        if (i != SMALL)
            close(ends[i][0]);
    }
    free_loop();
}

static int open_loop_with_a_ring(void **state)
{
    int err = open_loop(state);

    if (!err)
        fk__sender_open(loop);
    return err;
}

static void tell_the_app(fk_ctx *ctx)
{
    (void)ctx;
    fk_write_bytes(app(), FK_LIT("gone"));
}

static void output_that_an_abort_drops_takes_none_of_another_channel(void **state)
{
    (void)state;
    static const fk_handler teller = { .on_added = remember, .on_removed = tell_the_app };

    SERVE({ .handler = &teller });
    fk_ctx *doomed = app();
    int doomed_peer = peer;
    SERVE(APP);
    fk_loop_turn(loop, 0);
    fk_write_bytes(doomed, FK_LIT("dropped"));
    fk_abort(doomed);
    TURN_UNTIL(peer_has(4));
    assert_true(fk_equal(fk_buf_bytes(&received), FK_LIT("gone")));
    assert_true(read(doomed_peer, &(char){ 0 }, 1) <= 0);
    close(doomed_peer);
    free_loop();
}

static void each_crossing_of_a_water_mark_fires_once(void **state)
{
    (void)state;
    SERVE(APP, PLAIN("a"));
    fk_write_bytes(app(), pattern(0, 65536));
    assert_true(fk_is_writable(app()));
    fk_write_bytes(app(), pattern(65536, 1));
    assert_true(!fk_is_writable(app()) && fk_is_paused(app()));
    fk_write_bytes(app(), pattern(65537, LARGE));
    assert_journal("a:unwritable");

    TURN_UNTIL(peer_has(65537 + LARGE) && loop_is_idle());
    assert_journal("a:writable");
    assert_false(fk_is_paused(app()));
    assert_received_pattern(65537 + LARGE);
    free_loop();
}

static void an_echo_to_a_peer_that_never_reads_stops_reading(void **state)
{
    (void)state;
    size_t sent = 0;

    SERVE(APP, ECHO);
    do {
        ssize_t count = write(peer, pattern(sent, 65536).ptr, 65536);
        sent += count > 0 ? (size_t)count : 0;
        assert_true(sent < LARGE);
    } while (!loop_is_idle() || !fk_is_paused(app()));
    TURN_UNTIL(peer_has(sent));
    assert_received_pattern(sent);
    free_loop();
}

static void a_full_duplex_channel_reads_while_unwritable(void **state)
{
    (void)state;
    listener_config.options.full_duplex = true;
    SERVE(APP, PLAIN("a"));
    fk_write_bytes(app(), pattern(0, LARGE));
    peer_sends("x");
    fk_loop_turn(loop, 0);
    assert_journal("a:unwritable a:read(x) a:complete");
    free_loop();
}

static size_t produced;

static void produce(fk_ctx *ctx, bool writable)
{
    for (; writable && fk_is_writable(ctx) && produced < LARGE; produced += 4096) {
        fk_write_bytes(ctx, pattern(produced, 4096));
        if (produced % 65536 == 0)
            fk_flush(ctx);
    }
    if (produced == LARGE)
        fk_close(ctx);
}

static void a_writability_handler_can_write_flush_and_close(void **state)
{
    (void)state;
    SERVE(APP, { .handler = &(fk_handler){ .on_writability = produce } });
    produce(app(), true);
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(LARGE);
    free_loop();
}

static void a_write_future_waits_for_all_earlier_writes_and_no_later_one(void **state)
{
    (void)state;
    int empty, first, second;

    SERVE(APP);
    await(fk_when_written(app()), &empty);
    fk_write_bytes(app(), pattern(0, LARGE));
    await(fk_when_written(app()), &first);
    fk_write_bytes(app(), pattern(LARGE, LARGE));
    await(fk_when_written(app()), &second);
    TURN_UNTIL(loop_is_idle());
    assert_int_equal(empty, 0);
    assert_int_equal(first, PENDING);

    TURN_UNTIL(peer_has(LARGE) && first == 0);
    assert_int_equal(second, PENDING);
    fk_abort(app());
    TURN_UNTIL(second == -EPIPE);
    free_loop();
}

static void write_futures_do_not_split_a_send(void **state)
{
    (void)state;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
    peer = ends[1]; /* each read is one send */
    listener_config.pipeline = FK_PIPELINE(APP);
    assert_int_equal(fk__socket_adopt(loop, ends[0], &listener_config, (fk_bytes){ 0 }), 0);
    for (size_t i = 0; i < 5; i++) {
        fk_write_bytes(app(), pattern(i, 1));
        assert_non_null(fk_when_written(app()));
    }
    fk_flush(app());
    assert_true(peer_has(5));
    free_loop();
}

static void a_send_error_fails_the_channel_and_its_write_futures(void **state)
{
    (void)state;
    int result;

    SERVE(APP, PLAIN("a"));
    shutdown(peer, SHUT_RD);
    fk_write_bytes(app(), FK_LIT("x"));
    await(fk_when_written(app()), &result);
    TURN_UNTIL(result == -EPIPE);
    assert_journal("a:error(EPIPE) a:inactive a:removed");
    free_loop();
}

static void a_write_past_the_cap_fails_the_channel(void **state)
{
    (void)state;
    listener_config.options.max_queued = 10;
    SERVE(APP, PLAIN("a"));
    fk_write_bytes(app(), pattern(0, 11));
    assert_true(fk_is_open(app()));
    fk_write_bytes(app(), pattern(0, 1));
    TURN_UNTIL(!app());
    assert_journal("a:error(ENOBUFS) a:inactive a:removed");
    free_loop();
}

static void a_message_that_nobody_encoded_fails_the_channel(void **state)
{
    (void)state;
    SERVE(APP, PLAIN("a"));
    fk_write(app(), (fk_msg){ .type = &(fk_type){ .name = "unknown" } });
    TURN_UNTIL(!app());
    assert_journal("a:error(EINVAL) a:inactive a:removed");
    free_loop();
}

static void output_that_does_not_move_times_out_even_while_closing(void **state)
{
    (void)state;
    listener_config.options.write_timeout = FK_MS(10);
    SERVE(APP, PLAIN("a"));
    fk_write_bytes(app(), pattern(0, LARGE));
    fk_close(app());
    TURN_UNTIL(!app());
    assert_journal("a:unwritable a:error(ETIMEDOUT) a:inactive a:removed");
    free_loop();
}

static void a_close_sends_the_queue_and_nothing_later(void **state)
{
    (void)state;
    SERVE(APP, PLAIN("a"));
    fk_write_bytes(app(), pattern(0, LARGE));
    fk_close(app());
    fk_write_bytes(app(), FK_LIT("late"));
    peer_sends("ignored");
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(LARGE);
    shutdown(peer, SHUT_WR);
    TURN_UNTIL(!app());
    assert_journal("a:unwritable a:inactive a:removed");
    free_loop();
}

static void unread_input_does_not_reset_away_the_last_reply(void **state)
{
    (void)state;
    fk_listener listener = { .address = "127.0.0.1:0", .pipeline = FK_PIPELINE(APP) };
    fk_ref ref;

    assert_int_equal(fk_listen(loop, &listener, &ref), 0);
    peer = dial(address_of(ref));
    TURN_UNTIL(app());
    peer_sends("never read");
    fk_write_bytes(app(), pattern(0, LARGE));
    fk_close(app());
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(LARGE);
    TURN_UNTIL(!app()); /* although the peer stays */
    free_loop();
}

static void reading_goes_on_after_the_output_ends(void **state)
{
    (void)state;
    int in_time;
    int late;

    SERVE(APP, PLAIN("a"));
    fk_write_bytes(app(), FK_LIT("last"));
    fk_end_output(app());
    await(fk_when_written(app()), &in_time);
    fk_write_bytes(app(), pattern(0, LARGE));
    await(fk_when_written(app()), &late);
    TURN_UNTIL(peer_is_at_end() && in_time == 0 && late == -EPIPE);
    assert_bytes(fk_buf_bytes(&received), "last");
    peer_sends("more");
    fk_loop_turn(loop, 0);
    assert_journal("a:read(more) a:complete");
    free_loop();
}

static void the_end_of_the_output_stops_producers_but_not_encoders(void **state)
{
    (void)state;
    SERVE(PLAIN("encoder"), APP, PLAIN("ender"));
    fk_ctx *ender = fk_pipeline_find(app(), "ender");

    assert_true(fk_is_writable(ender) && fk_is_writable(app()));
    fk_end_output(ender);
    TURN_UNTIL(peer_is_at_end());
    assert_false(fk_is_writable(ender));
    assert_false(fk_is_writable(app()));
    assert_true(fk_is_writable(fk_pipeline_find(app(), "encoder")));
    free_loop();
}

static void a_shutdown_lets_queued_output_go_first(void **state)
{
    (void)state;
    SERVE(APP);
    fk_write_bytes(app(), pattern(0, LARGE));
    fk_loop_shutdown(loop, 0, FK_NEVER);
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(LARGE);
    free_loop();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(output_waits_for_a_flush_or_the_end_of_the_turn),
        LOOP_TEST(interleaved_writes_reach_their_own_peers_in_order),
        LOOP_TEST(the_cork_grows_for_one_turn_if_a_broadcast_is_short),
        LOOP_TEST(the_cork_grows_within_its_limit_and_the_memory_at_hand),
        cmocka_unit_test_setup(interleaved_writes_reach_their_own_peers_in_order,
                               open_loop_with_a_ring),
        LOOP_TEST(each_send_of_a_batch_has_its_own_result),
        cmocka_unit_test_setup(each_send_of_a_batch_has_its_own_result, open_loop_with_a_ring),
        LOOP_TEST(output_that_an_abort_drops_takes_none_of_another_channel),
        LOOP_TEST(each_crossing_of_a_water_mark_fires_once),
        LOOP_TEST(an_echo_to_a_peer_that_never_reads_stops_reading),
        LOOP_TEST(a_full_duplex_channel_reads_while_unwritable),
        LOOP_TEST(a_writability_handler_can_write_flush_and_close),
        LOOP_TEST(a_write_future_waits_for_all_earlier_writes_and_no_later_one),
        LOOP_TEST(write_futures_do_not_split_a_send),
        LOOP_TEST(a_send_error_fails_the_channel_and_its_write_futures),
        LOOP_TEST(a_write_past_the_cap_fails_the_channel),
        LOOP_TEST(a_message_that_nobody_encoded_fails_the_channel),
        LOOP_TEST(output_that_does_not_move_times_out_even_while_closing),
        LOOP_TEST(a_close_sends_the_queue_and_nothing_later),
        LOOP_TEST(unread_input_does_not_reset_away_the_last_reply),
        LOOP_TEST(reading_goes_on_after_the_output_ends),
        LOOP_TEST(the_end_of_the_output_stops_producers_but_not_encoders),
        LOOP_TEST(a_shutdown_lets_queued_output_go_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
