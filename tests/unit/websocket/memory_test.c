/* Limits, back-pressure, sharing, and running out of memory. */
#include "tests/support/allocation.h"
#include "tests/unit/websocket/fixture.h"

#include "lib/websocket/connection.h"

static char zeros[16 << 20];

static size_t room_taken(void)
{
    const struct ws_connection *conn = fk_state(fk_pipeline_find(app(), WS_STAGE_NAME));
    return (size_t)(conn->message.limit - conn->message.start);
}

static void a_message_may_be_as_long_as_the_limit(void **state)
{
    (void)state;
    put_frame(TEXT, fk_view(zeros, sizeof zeros));
    feed(take(&input));
    assert_only_frame(TEXT, fk_view(zeros, sizeof zeros));
    assert_int_equal(room_taken(), 0);

    open_with((fk_ws_options){ .max_message = 4 });
    send_frame(TEXT_PART, "ab");
    send_frame(PING, "not counted");
    send_frame(LAST, "cd");
    send_frame(TEXT_PART, "abcd");
    send_frame(LAST, "e");
    assert_frames("pong(not counted) text(abcd) close(1009)");
}

static void a_limit_that_a_reload_has_lowered_holds(void **state)
{
    (void)state;
    send_frame(TEXT_PART, "abcd");
    rig.options.max_message = 2;
    assert_int_equal(move(), 0);
    send_frame(LAST, "e");
    assert_frames("close(1009)");
}

static void an_announced_length_takes_no_memory(void **state)
{
    feed(FK_LIT("\x82\xff\0\0\0\0\x01\0\0\0mask16 MiB to come"));
    assert_in_range(room_taken(), 1, 1024);

    open_plainly(state);
    fail_allocation(1);
    feed(FK_LIT("\x82\xff\0\0\x01\0\0\0\0\0mask1 TiB to come"));
    assert_false(allocation_has_failed());
    fail_allocation(0);
    assert_frames("close(1009)");
}

static void a_small_message_that_arrives_whole_takes_no_memory(void **state)
{
    (void)state;
    put_frame(TEXT, fk_view(zeros, 2048));
    fail_allocation(1);
    feed(take(&input));
    assert_false(allocation_has_failed());
    fail_allocation(0);
    assert_only_frame(TEXT, fk_view(zeros, 2048));
}

/* With so few allocations, and so little room, the copying is linear too. */
static void a_million_fragments_take_memory_in_proportion(void **state)
{
    (void)state;
    enum { FRAGMENTS = 1000000 };
    static char text[FRAGMENTS];

    for (size_t i = 0; i < FRAGMENTS; i++) {
        text[i] = "\xf0\x9f\x90\x9f"[i % 4];
        put_frame(i ? NEXT_PART : TEXT_PART, fk_view(text + i, 1));
    }
    fail_allocation(50);
    feed(take(&input));
    assert_false(allocation_has_failed());
    fail_allocation(0);
    assert_in_range(room_taken(), FRAGMENTS, 2.5 * FRAGMENTS);

    send_frame(LAST, "");
    assert_only_frame(TEXT, fk_view(text, FRAGMENTS));
}

/* As a full-duplex socket, which goes on reading. */
static void fill_up(void)
{
    fk_set_full(fk_pipeline_find(app(), "wire"), true);
}

static void pings_are_not_read_while_their_pongs_cannot_leave(void **state)
{
    (void)state;
    rig.on_write = fill_up;
    put_frame(PING, FK_LIT("1"));
    put_frame(PING, FK_LIT("2"));
    put_frame(PING, FK_LIT("3"));
    feed(take(&input));
    assert_frames("pong(1)");
    assert_true(fk_is_paused(app()));

    rig.on_write = NULL;
    fk_set_full(fk_pipeline_find(app(), "wire"), false);
    advance(0);
    assert_frames("pong(2) pong(3)");
}

static void an_encoded_frame_reaches_the_socket_uncopied(void **state)
{
    (void)state;
    for (const size_t *len = (size_t[]){ 1, 126, 70000, 0 }; *len; len++) {
        fk_bytes frame;
        assert_int_equal(fk_ws_encode(&frame, &(fk_ws_message){ fk_view(zeros, *len), true }), 0);
        fk_write_bytes(app(), frame);
        assert_ptr_equal(rig.shared, frame.ptr);
        assert_only_frame(BINARY, fk_view(zeros, *len));
        fk_drop(&frame);
    }
}

static void keep_and_encode(fk_ctx *ctx, const fk_ws_message *message)
{
    (void)ctx;
    fk_msg kept;
    fk_bytes frame;

    if (fk_msg_keep(&kept, FK_MSG(fk_ws_message, message)) == 0)
        assert_true(fk_equal(FK_AS(fk_ws_message, kept)->data, message->data));
    fk_msg_drop(&kept);
    assert_true(fk_ws_encode(&frame, message) == 0 || allocation_has_failed());
    fk_drop(&frame);
}

/* The client gets its whole message back or is told why not, unless the move itself fails. */
static void check_conversation(fk_bytes rest, fk_bytes message, bool dropped)
{
    int first;

    if (strncmp(rest.ptr, "HTTP/1.1 503 ", strlen("HTTP/1.1 503 ")) == 0) {
        assert_true(allocation_has_failed());
        return;
    }
    assert_memory_equal(rest.ptr, SWITCHED(""), strlen(SWITCHED("")));
    rest = fk_skip(rest, strlen(SWITCHED("")));
    if (dropped && rest.len == 0)
        return;

    fk_bytes payload = take_frame(&rest, &first);
    if (first == CLOSE) {
        assert_true(allocation_has_failed());
        assert_true(fk_equal(payload, FK_LIT("\x03\xf5the server is out of memory")));
    } else {
        assert_true(fk_equal(payload, message));
    }
    assert_int_equal(rest.len, 0);
}

static void converse(void *arg)
{
    fk_bytes message = fk_view(zeros, 9000);
    bool dropped = false;

    if (connect_plainly(arg) < 0)
        return;
    rig.on_message = keep_and_encode;
    put(&input, FK_LIT(HANDSHAKE("")));
    size_t head = input.len;
    put_frame(TEXT_PART, fk_slice(message, 0, 1000));
    put_frame(LAST, fk_skip(message, 1000));
    fk_bytes all = take(&input);

    feed(fk_slice(all, 0, head + 1));
    feed(fk_slice(all, head + 1, 1008));
    if (!is_closed())
        dropped = move() < 0 && is_closed();
    feed(fk_skip(all, head + 1009));
    assert_true(!dropped || allocation_has_failed());
    check_conversation(take(&output), message, dropped);
    disconnect(arg);
}

static void each_allocation_may_fail(void **state)
{
    disconnect(state);
    fail_each_allocation(converse, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WS_TEST(a_message_may_be_as_long_as_the_limit),
        WS_TEST(a_limit_that_a_reload_has_lowered_holds),
        WS_TEST(an_announced_length_takes_no_memory),
        WS_TEST(a_small_message_that_arrives_whole_takes_no_memory),
        WS_TEST(a_million_fragments_take_memory_in_proportion),
        WS_TEST(pings_are_not_read_while_their_pongs_cannot_leave),
        WS_TEST(an_encoded_frame_reaches_the_socket_uncopied),
        WS_TEST(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
