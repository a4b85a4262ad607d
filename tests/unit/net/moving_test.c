/* Moving a socket with what is attached to it: files, and outbound channels. */
#include "lib/ipc/envelope.h"
#include "lib/net/socket.h"
#include "lib/pipeline/attachments.h"
#include "tests/unit/net/fixture.h"

#include <fyke/file.h>
#include <fyke/offload.h>

#include <sys/eventfd.h>
#include <sys/mman.h>

static fk_ref outbound;
static int far;

static const fk_handler follower = { .name = "follower", .on_save = fk_save_nothing };
static const fk_stage outbound_stages[] = { { .handler = &follower }, { 0 } };

static int save_outbound(fk_ctx *ctx, fk_buf *state)
{
    (void)ctx;
    return fk_save_channel(state, outbound);
}

static int restore_outbound(fk_ctx *ctx, fk_bytes state)
{
    return fk_restore_channel(fk_loop_of(ctx), &(fk_saved){ .rest = state }, outbound_stages, NULL,
                              &outbound);
}

static const fk_handler leader = {
    .name = "leader", .on_added = remember, .on_save = save_outbound, .on_restore = restore_outbound
};
static const fk_stage stages[] = { { .handler = &leader }, { 0 } };

static void serve_leader(void)
{
    outbound = (fk_ref){ 0 };
    assert_int_equal(serve_pair(stages), 0);
}

static void open_outbound(const fk_stage *pipeline)
{
    int ends[2];
    fk_ctx *head;

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_int_equal(fk__socket_new_client(&head, loop, NULL), 0);
    assert_int_equal(fk_channel_add(head, pipeline), 0);
    fk__socket_start(head, ends[0]);
    outbound = fk_ref_of(fk_pipeline_find(head, pipeline->handler->name));
    far = ends[1];
}

static void leave(fk_ctx *head)
{
    fk__socket_unwatch(head);
    fk__socket_leave(head);
}

/* Does what two workers do, and returns the first error. */
static int move(size_t capacity)
{
    fk_ctx *head = fk_pipeline_end(app());
    fk__attachments attached = { .capacity = capacity };
    fk_buf state = { 0 };
    int fd = fk_channel_descriptor(head);

    fk__attachments_use(&attached);
    int err = fk_channel_save(head, stages, &state);
    if (!err) {
        for (size_t i = 0; i < attached.count; i++) {
            if (attached.channels[i])
                leave(attached.channels[i]);
            else
                attached.fds[i] = dup(attached.fds[i]);
        }
        leave(head);
        err = fk__socket_adopt(loop, fd, &listener_config, fk_buf_bytes(&state));
    }
    fk__attachments_use(NULL);
    fk_buf_clear(&state);
    return err;
}

static void save_and_stay(void)
{
    fk_buf state = { 0 };

    fk__attachments_use(&(fk__attachments){ .capacity = 1 });
    assert_int_equal(fk_channel_save(fk_pipeline_end(app()), stages, &state), 0);
    fk__attachments_use(NULL);
    fk_buf_clear(&state);
}

static void write_region(size_t offset, size_t len)
{
    fk_bytes bytes = pattern(0, offset + len);
    int file = memfd_create("pattern", 0);

    assert_int_equal(write(file, bytes.ptr, bytes.len), bytes.len);
    fk_write(app(), FK_MSG(fk_file_region, (&(fk_file_region){ file, (off_t)offset, len })));
    close(file);
}

static void bytes_and_regions_keep_their_order_wherever_the_move_falls(void **state)
{
    (void)state;
    enum { PART = 400000, PARTS = 7 };

    serve_leader();
    for (size_t i = 0; i < PARTS; i++) {
        if (i % 3 == 0)
            fk_write_bytes(app(), pattern(i * PART, PART));
        else
            write_region(i * PART, PART);
    }
    assert_int_equal(move(3), -EAGAIN);
    while (!peer_has((size_t)PARTS * PART)) {
        assert_int_equal(move(4), 0);
        fk_loop_turn(loop, 0);
    }
    assert_received_pattern((size_t)PARTS * PART);
    free_loop();
}

static void the_write_timeout_ends_with_the_output_that_moved(void **state)
{
    (void)state;
    enum { SIZE = 160 * 1024 }; /* a little more than the kernel takes at once */

    listener_config.options =
        (fk_socket_options){ .send_buffer = 64 * 1024, .write_timeout = FK_MS(20) };
    serve_leader();
    fk_write_bytes(app(), pattern(0, SIZE));
    fk_flush(app());
    assert_false(peer_has(SIZE));
    assert_int_equal(move(0), 0);
    TURN_UNTIL(peer_has(SIZE));

    fk_time long_after = fk_clock_now() + FK_MS(40);
    TURN_UNTIL(fk_loop_now(loop) > long_after);
    assert_non_null(app());
    assert_true(fk_is_open(app()));
    free_loop();
}

static bool was_asked;

static int save_peer(fk_ctx *ctx, fk_buf *state)
{
    (void)ctx;
    was_asked = true;
    return fk_save_descriptor(state, peer);
}

static void an_offloaded_handler_stays_while_it_holds_a_descriptor(void **state)
{
    (void)state;
    static const fk_handler holder = { .name = "holder", .on_save = save_peer };
    static const fk_offload offload = { .stage.handler = &holder };
    int err;

    SERVE({ .handler = &fk_offload_handler, .cfg = &offload }, { .handler = &leader });
    outbound = (fk_ref){ 0 };
    TURN_UNTIL((err = move(1)) != -EAGAIN || was_asked);
    assert_int_equal(err, -EAGAIN);
    free_loop();
}

static void an_outbound_channel_moves_with_its_output_and_its_half_close(void **state)
{
    (void)state;
    serve_leader();
    open_outbound(outbound_stages);
    fk_write_bytes(fk_ref_get(outbound), pattern(0, 1000000));
    fk_end_output(fk_ref_get(outbound));
    fk_loop_turn(loop, 0);

    fk_ref old = outbound;
    assert_int_equal(move(1), 0);
    fk_write_bytes(fk_ref_get(old), FK_LIT("dropped"));
    int client = peer;
    peer = far;
    TURN_UNTIL(peer_is_at_end());
    assert_received_pattern(1000000);
    assert_null(fk_ref_get(old));
    assert_true(fk_is_open(fk_ref_get(outbound)));
    close(client);
    free_loop();
}

/* Writes this small wait in the loop's cork. A move that fails has saved them too. */
static void small_writes_of_a_pair_go_once_whether_or_not_it_moves(void **state)
{
    (void)state;
    serve_leader();
    open_outbound(outbound_stages);
    const int peers[] = { peer, far };
    const fk_bytes expected[] = { FK_LIT("abcabcabc"), FK_LIT("xyzxyzxyz") };

    for (int round = 0; round < 3; round++) {
        fk_write_bytes(fk_ref_get(outbound), FK_LIT("xy"));
        fk_write_bytes(app(), FK_LIT("ab"));
        if (round == 0)
            save_and_stay();
        for (int moves = 0; moves < round; moves++)
            assert_int_equal(move(1), 0);
        fk_write_bytes(app(), FK_LIT("c"));
        fk_write_bytes(fk_ref_get(outbound), FK_LIT("z"));
        fk_loop_turn(loop, 0);
    }
    for (size_t i = 0; i < 2; i++) {
        char bytes[32];
        assert_int_equal(read(peers[i], bytes, sizeof bytes), expected[i].len);
        assert_memory_equal(bytes, expected[i].ptr, expected[i].len);
    }
    close(far);
    free_loop();
}

static void a_channel_that_is_gone_is_restored_as_none(void **state)
{
    (void)state;
    serve_leader();
    open_outbound(outbound_stages);
    fk_abort(fk_ref_get(outbound));
    assert_int_equal(move(1), -EAGAIN);
    TURN_UNTIL(!fk_ref_get(outbound));
    assert_int_equal(move(1), 0);
    assert_null(outbound.loop);
    close(far);
    free_loop();
}

static void a_pair_stays_if_either_side_must(void **state)
{
    (void)state;
    static const fk_handler homebody = { .name = "homebody" };

    serve_leader();
    open_outbound(FK_PIPELINE({ .handler = &homebody }));
    assert_int_equal(move(1), -ENOTSUP);
    assert_true(fk_is_open(app()) && fk_is_open(fk_ref_get(outbound)));
    outbound = served;
    assert_int_equal(move(1), -EINVAL);
    close(far);
    free_loop();
}

static void a_descriptor_is_restored_only_once(void **state)
{
    (void)state;
    fk__attachments attached = { .capacity = 1 };
    fk_buf saved = { 0 };

    fk__attachments_use(&attached);
    assert_int_equal(fk_save_descriptor(&saved, 7), 0);
    assert_int_equal(fk_restore_descriptor(&(fk_saved){ .rest = fk_buf_bytes(&saved) }), 7);
    assert_int_equal(fk_restore_descriptor(&(fk_saved){ .rest = fk_buf_bytes(&saved) }), -EPROTO);
    fk__attachments_use(NULL);
    fk_buf_clear(&saved);
}

static void an_envelope_loses_nothing_while_descriptors_are_short(void **state)
{
    (void)state;
    for (size_t size = FK__HANDOFF_INLINE; size <= FK__HANDOFF_INLINE + 1; size++) {
        int fds[FK__ENVELOPE_FDS];
        fk__handoff handoff = { .fd = eventfd(0, 0) };
        for (unsigned i = 0; i < FK__ENVELOPE_FDS; i++)
            fds[i] = eventfd(i + 1, 0);
        assert_int_equal(fk__envelope_seal(&handoff, pattern(0, size), fds, FK__ENVELOPE_FDS), 0);
        for (size_t i = 0; i < FK__ENVELOPE_FDS; i++)
            close(fds[i]);

        struct rlimit limit;
        getrlimit(RLIMIT_NOFILE, &limit);
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ (rlim_t)fds[5], limit.rlim_max });
        int short_of_room = fk__envelope_open(&handoff, fds);
        setrlimit(RLIMIT_NOFILE, &limit);
        assert_int_equal(short_of_room, -EMFILE);

        fk_bytes contents;
        assert_int_equal(fk__envelope_open(&handoff, fds), FK__ENVELOPE_FDS);
        assert_int_equal(fk__handoff_get_state(&handoff, &contents), 0);
        assert_true(fk_equal(contents, pattern(0, size)));
        for (size_t i = 0; i < FK__ENVELOPE_FDS; i++) {
            eventfd_t value;
            assert_int_equal(eventfd_read(fds[i], &value), 0);
            assert_int_equal(value, i + 1);
            close(fds[i]);
        }
        fk__handoff_close(&handoff);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(bytes_and_regions_keep_their_order_wherever_the_move_falls),
        LOOP_TEST(the_write_timeout_ends_with_the_output_that_moved),
        LOOP_TEST(an_offloaded_handler_stays_while_it_holds_a_descriptor),
        LOOP_TEST(an_outbound_channel_moves_with_its_output_and_its_half_close),
        LOOP_TEST(small_writes_of_a_pair_go_once_whether_or_not_it_moves),
        LOOP_TEST(a_channel_that_is_gone_is_restored_as_none),
        LOOP_TEST(a_pair_stays_if_either_side_must),
        cmocka_unit_test(a_descriptor_is_restored_only_once),
        cmocka_unit_test(an_envelope_loses_nothing_while_descriptors_are_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
