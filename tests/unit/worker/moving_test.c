/*
 * Both sides of the limits on what moves with a connection. The test plays the master, and passes
 * each connection back to the worker that it came from.
 */
#include "lib/buffer/block.h"
#include "lib/loop/internal.h"
#include "tests/support/log.h"
#include "tests/unit/net/fixture.h"
#include "worker/migration.h"

#include <fyke/file.h>

#include <sys/mman.h>

enum { KIB = 1024, MIB = 1024 * KIB, BUDGET_MIB = 32, MAX_MAPPINGS = 32768 };

static fk__receiver receiver;
static fk__migration migration;
static int master, queue;
static int descriptor_limit;

/* This replaces libc's, since it takes a privilege to raise the real limit. */
int getdtablesize(void)
{
    return descriptor_limit;
}

/* A mapping lasts as long as any of its bytes are kept, so these need no open connections. */
static fk_bytes held[MAX_MAPPINGS];
static size_t held_count;

static int save_ballast(fk_ctx *ctx, fk_buf *state)
{
    (void)ctx;
    fk_buf_put(state, pattern(0, FK__HANDOFF_INLINE));
    return 0;
}

static int hold_ballast(fk_ctx *ctx, fk_bytes state)
{
    (void)ctx;
    return fk_keep(&held[held_count++], state);
}

enum { SENDER, HOLDER };
static const fk_handler sender = { .name = "sender",
                                   .on_added = remember,
                                   .on_save = fk_save_nothing };
static const fk_handler holder = {
    .name = "holder", .on_added = remember, .on_save = save_ballast, .on_restore = hold_ballast
};

static int start_worker(void **state)
{
    static const fk_stage stages[][2] = { { { .handler = &sender } }, { { .handler = &holder } } };
    static const fk_listener listeners[] = {
        [SENDER] = { .pipeline = stages[SENDER],
                     .socket.send_buffer = 16 * KIB,
                     .unmetered = true },
        [HOLDER] = { .pipeline = stages[HOLDER], .unmetered = true },
    };

    (void)state;
    descriptor_limit = 1024;
    assert_int_equal(fk_loop_new(&loop, &(fk_loop_options){ .memory = (size_t)BUDGET_MIB * MIB }),
                     0);
    assert_int_equal(fk__ipc_pair(&master, &queue), 0);
    assert_int_equal(fk__receiver_open(&receiver, loop, queue, listeners, 2), 0);
    return fk__migration_open(&migration, &receiver);
}

static void stop_worker(void)
{
    fk__migration_close(&migration);
    fk__receiver_stop(&receiver);
    peer = -1;
    free_loop();
    fk__receiver_free(&receiver);
    close(master);
    close(queue);
}

static void dispatch(fk__handoff handoff)
{
    uint64_t before = receiver.received;

    assert_int_equal(fk__handoff_send(master, &handoff, 1), 1);
    TURN_UNTIL(receiver.received > before);
}

/* Returns the worker's end of a new connection, and makes `peer` the other. */
static int open_pair(void)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    peer = ends[1];
    return ends[0];
}

static fk__handoff await_handoff(void)
{
    fk__handoff handoff;

    TURN_UNTIL(fk__handoff_receive(master, &handoff, 1) == 1);
    assert_true(handoff.fd >= 0);
    return handoff;
}

static fk__handoff move_out(void)
{
    fk__migration_start(&migration, 1, FK_NEVER);
    return await_handoff();
}

static void expect_pattern_and_close(int fd, size_t len)
{
    peer = fd;
    TURN_UNTIL(peer_has(len));
    assert_received_pattern(len);
    fk_buf_clear(&received);
    close(peer);
}

static void move_files(int file, size_t limit)
{
    enum { LARGE = 256 * KIB, SMALL = KIB }; /* the socket takes only part of a large one */
    size_t total = 0;

    dispatch((fk__handoff){ .fd = open_pair(), .listener = SENDER });
    for (size_t i = 0; i < limit + 1; i++) {
        fk_file_region region = { file, (off_t)total, i < 2 ? LARGE : SMALL };
        fk_write(app(), FK_MSG(fk_file_region, &region));
        total += region.len;
    }

    /* With these, the state needs a memfd, which is one more descriptor in the message. */
    fk_write_bytes(app(), pattern(total, FK__HANDOFF_INLINE));
    total += FK__HANDOFF_INLINE;

    fk__migration_start(&migration, 1, FK_NEVER);
    TURN_UNTIL(!app() || migration.pausing);
    assert_true(app() && fk_is_open(app()));
    assert_int_equal(fk__handoff_waiting(master), 0);

    TURN_UNTIL(peer_has(LARGE));
    dispatch(await_handoff());
    assert_true(fk_buf_len(&received) < (size_t)2 * LARGE);
    expect_pattern_and_close(peer, total);
    TURN_UNTIL(fk__receiver_is_idle(&receiver));
}

static void files_move_up_to_their_limit_and_one_more_delays_the_move(void **state)
{
    static const struct {
        int descriptors;
        size_t files;
    } limits[] = { { 256, 2 }, { 768, 3 }, { 64511, 251 }, { 64512, 252 }, { MIB, 252 } };
    int file = memfd_create("pattern", 0);

    (void)state;
    assert_int_equal(write(file, pattern(0, MIB).ptr, MIB), MIB);
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        descriptor_limit = limits[i].descriptors;
        move_files(file, limits[i].files);
    }
    close(file);
    stop_worker();
}

static void hold_mappings(size_t count)
{
    dispatch((fk__handoff){ .fd = open_pair(), .listener = HOLDER });
    fk__handoff original = move_out();
    close(peer);

    while (held_count < count) {
        fk__handoff copy = original;
        copy.fd = open_pair();
        copy.state_fd = dup(original.state_fd);
        close(peer);
        dispatch(copy);
    }
    fk__handoff_close(&original);
    TURN_UNTIL(fk__receiver_is_idle(&receiver));
    assert_int_equal(receiver.mappings, count);
}

struct download {
    fk__handoff handoff;
    int peer;
};

static struct download start_moving_download(size_t mebibytes)
{
    dispatch((fk__handoff){ .fd = open_pair(), .listener = SENDER });
    while (mebibytes-- > 0)
        fk_write_bytes(app(), pattern(0, MIB));
    return (struct download){ move_out(), peer };
}

/* Returns whether the output was copied into the pool. */
static bool finish_moving(struct download download)
{
    size_t before = fk__pool_in_use(fk__loop_pool(loop));

    dispatch(download.handoff);
    return fk__pool_in_use(fk__loop_pool(loop)) > before + MIB / 2;
}

static void lose_for_lack_of_memory(struct download download)
{
    void *filler[BUDGET_MIB];
    size_t count = 0;
    fk__pool *previous = fk__block_use_pool(fk__loop_pool(loop));

    while (count < BUDGET_MIB && fk_loop_spare_memory(loop) > MIB)
        filler[count++] = fk_alloc(MIB);
    fk__block_use_pool(previous);
    capture_log();
    dispatch(download.handoff);
    assert_contains(captured_log(), "cannot adopt a connection: Cannot allocate memory");
    while (count > 0)
        fk_free(filler[--count]);
    close(download.peer);
}

static void output_is_copied_once_32768_states_are_mapped(void **state)
{
    (void)state;
    struct download last = start_moving_download(1), copied = start_moving_download(1),
                    later = start_moving_download(1);
    struct download too_large = start_moving_download(8);

    hold_mappings(MAX_MAPPINGS - 1);
    assert_false(finish_moving(last));
    assert_true(finish_moving(copied));
    assert_int_equal(receiver.mappings, MAX_MAPPINGS);
    lose_for_lack_of_memory(too_large);
    expect_pattern_and_close(copied.peer, MIB);
    expect_pattern_and_close(last.peer, MIB);
    assert_false(finish_moving(later));
    expect_pattern_and_close(later.peer, MIB);

    while (held_count > 0)
        fk_drop(&held[--held_count]);
    assert_int_equal(receiver.mappings + receiver.mapped_bytes, 0);
    stop_worker();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(files_move_up_to_their_limit_and_one_more_delays_the_move,
                               start_worker),
        cmocka_unit_test_setup(output_is_copied_once_32768_states_are_mapped, start_worker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
