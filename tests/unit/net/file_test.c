/* File regions in a socket's output, among bytes and write futures. */
#include "tests/support/allocation.h"
#include "tests/unit/net/fixture.h"

#include <fyke/file.h>

#include <sys/mman.h>

enum { FILE_SIZE = 4 << 20 };

static int open_pattern(size_t size)
{
    int fd = memfd_create("pattern", 0);

    assert_int_equal(write(fd, pattern(0, size).ptr, size), size);
    return fd;
}

static void write_region(int fd, size_t offset, size_t len)
{
    fk_write(app(), FK_MSG(fk_file_region, &(fk_file_region){ fd, (off_t)offset, len }));
}

static void a_region_pushes_back_but_is_not_held_to_the_cap(void **state)
{
    (void)state;
    int file = open_pattern(FILE_SIZE);

    listener_config.options.max_queued = 8192;
    SERVE(APP, PLAIN("a"));
    write_region(file, 0, FILE_SIZE - 1);
    close(file);
    fk_write_bytes(app(), pattern(FILE_SIZE - 1, 1));
    TURN_UNTIL(loop_is_idle());
    assert_journal("a:unwritable");
    TURN_UNTIL(peer_has(FILE_SIZE) && fk_is_writable(app()));
    assert_received_pattern(FILE_SIZE);
    free_loop();
}

static void assert_region_fails(int fd, off_t offset, size_t len, const char *error)
{
    SERVE(APP, PLAIN("a"));
    fk_write(app(), FK_MSG(fk_file_region, &(fk_file_region){ fd, offset, len }));
    TURN_UNTIL(!app());
    assert_non_null(strstr(journal, error));
    close(peer);
    peer = -1;
}

static void a_bad_region_fails_the_channel(void **state)
{
    (void)state;
    int file = open_pattern(10);

    assert_region_fails(file, 5, 6, "ENODATA");
    assert_region_fails(file, -1, 1, "EINVAL");
    assert_region_fails(file, 1, SIZE_MAX, "EINVAL");
    assert_region_fails(-1, 0, 1, "EBADF");
    close(file);
    free_loop();
}

static void a_peer_that_has_gone_raises_no_signal(void **state)
{
    (void)state;
    int file = open_pattern(10);

    SERVE(APP, PLAIN("a"));
    shutdown(peer, SHUT_RD);
    write_region(file, 0, 10);
    TURN_UNTIL(!app());
    assert_journal("a:error(EPIPE) a:inactive a:removed");
    close(file);
    free_loop();
}

static void write_shared(fk_bytes bytes, bool as_chain)
{
    fk_bytes kept;
    fk_chain chain = { 0 };

    assert_int_equal(fk_keep(&kept, bytes), 0);
    assert_int_equal(fk_chain_add(&chain, fk_slice(kept, 0, kept.len / 2)), 0);
    assert_int_equal(fk_chain_add(&chain, fk_skip(kept, kept.len / 2)), 0);
    fk_write(app(), as_chain ? FK_MSG(fk_chain, &chain) : FK_MSG(fk_bytes, &kept));
    fk_chain_clear(&chain);
    fk_drop(&kept);
}

static size_t futures_done;

static void expect_in_order(void *turn, int result)
{
    assert_int_equal(result, 0);
    assert_ptr_equal(turn, pattern(futures_done++, 1).ptr);
}

/* The first thousand are all shared parts, and so are more segments than one send takes. */
static void any_mix_of_writes_arrives_exactly(void **state)
{
    (void)state;
    int file = open_pattern(FILE_SIZE);
    uint64_t seed = 1;
    size_t written = 0;
    size_t futures = 0;

    SERVE(APP);
    for (int i = 0; i < 3000; i++) {
        size_t len = i < 1000 ? 1024 : random_below(&seed, 2500);
        size_t kind = i < 1000 ? 0 : random_below(&seed, 32);
        if (kind == 1)
            write_region(file, written, len);
        else if (kind < 16)
            write_shared(pattern(written, len), kind % 2);
        else
            fk_write_bytes(app(), pattern(written, len));
        written += len;
        if (kind == 2)
            fk_future_listen(fk_when_written(app()), expect_in_order,
                             (void *)pattern(futures++, 1).ptr);
        if (kind > 28) {
            peer_reads_up_to(1 + random_below(&seed, 40000));
            fk_loop_turn(loop, 0);
        }
    }
    fk_close(app());
    TURN_UNTIL(peer_is_at_end() && futures_done == futures);
    assert_received_pattern(written);
    close(file);
    free_loop();
}

static void send_some_of_each(void *file)
{
    char arrived[16];

    if (open_loop(NULL) < 0)
        return;
    if (serve_pair(FK_PIPELINE(APP)) == 0) {
        fk_write_bytes(app(), pattern(0, 3));
        write_region(*(int *)file, 3, 4);
        fk_when_written(app());
        fk_write_bytes(app(), pattern(7, 3));
    }
    fk_loop_turn(loop, 0);
    ssize_t count = read(peer, arrived, sizeof arrived);
    assert_true(count == 10 || (count == 0 && allocation_has_failed()));
    assert_memory_equal(arrived, pattern(0, 10).ptr, (size_t)count);
    free_loop();
}

static void a_shortage_of_memory_never_leaves_a_gap_in_the_stream(void **state)
{
    (void)state;
    int file = open_pattern(10);

    free_loop();
    fail_each_allocation(send_some_of_each, &file);
    close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_region_pushes_back_but_is_not_held_to_the_cap),
        LOOP_TEST(a_bad_region_fails_the_channel),
        LOOP_TEST(a_peer_that_has_gone_raises_no_signal),
        LOOP_TEST(any_mix_of_writes_arrives_exactly),
        LOOP_TEST(a_shortage_of_memory_never_leaves_a_gap_in_the_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
