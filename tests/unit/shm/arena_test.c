/* Making arenas, and what other processes can do with one. */
#include "tests/unit/shm/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_in_child(bool (*holds)(fk__pool *), fk__pool *pool)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        _exit(holds(pool) ? 0 : 1);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static bool is_mapped(const void *page)
{
    return msync((void *)page, 1, MS_ASYNC) == 0;
}

/* Lets the kernel try the store, so that a refusal is an error and not a signal. */
static bool is_writable(const void *address, int readable_fd)
{
    return pread(readable_fd, (void *)address, 1, 0) == 1;
}

static void a_budget_out_of_range_is_refused(void **state)
{
    (void)state;
    int fd = -1;
    assert_int_equal(fk__arena_create(FK__MIN_BUDGET - 1, &fd), -EINVAL);
    assert_int_equal(fk__arena_create(SIZE_MAX, &fd), -EFBIG);
    assert_int_equal(fd, -1);
}

static void the_budget_is_rounded_down_to_whole_chunks(void **state)
{
    (void)state;
    fk__pool *pool = open_pool(23 * MIB);
    assert_int_equal(fk__pool_arena(pool)->header->budget, 20 * MIB);
    close_sound_pool(pool);
}

static void an_arena_cannot_be_resized_and_does_not_survive_exec(void **state)
{
    fk__pool *pool = *state;
    int fd = pool->space.arena.fd;
    assert_int_equal(ftruncate(fd, 0), -1);
    assert_int_equal(ftruncate(fd, GIB), -1);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

static bool creation_fails_under_a_file_size_limit(fk__pool *unused)
{
    (void)unused;
    int fd;
    return setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MIB, MIB }) == 0 &&
           fk__arena_create(FK__MIN_BUDGET, &fd) == -EFBIG;
}

static void a_file_size_limit_gives_an_error_and_no_signal(void **state)
{
    (void)state;
    assert_in_child(creation_fails_under_a_file_size_limit, NULL);
}

static bool sees_the_count_and_cannot_change_it(fk__pool *pool)
{
    int fd = pool->space.arena.fd;
    const fk__arena_header *view;
    return fk__arena_view(fd, &view) == 0 && view->connections_closed == 42 &&
           !is_writable(view, fd);
}

static void another_process_reads_the_header_but_cannot_write_it(void **state)
{
    fk__pool *pool = *state;
    fk__pool_arena(pool)->header->connections_closed = 42;
    assert_true(is_writable(fk__pool_arena(pool)->header, pool->space.arena.fd));
    assert_in_child(sees_the_count_and_cannot_change_it, pool);
}

static const fk__arena_header *parents_view;

static bool has_none_of_the_mappings(fk__pool *pool)
{
    return !is_mapped(parents_view) && !is_mapped(fk__pool_arena(pool)->header) &&
           !is_mapped(pool->space.arena.body);
}

static void a_fork_inherits_no_mapping(void **state)
{
    fk__pool *pool = *state;
    assert_int_equal(fk__arena_view(pool->space.arena.fd, &parents_view), 0);
    assert_true(is_mapped(parents_view));
    assert_in_child(has_none_of_the_mappings, pool);
    fk__arena_unview(parents_view);
}

static void a_view_follows_the_owner_and_outlives_it(void **state)
{
    (void)state;
    fk__pool *pool = open_pool(FK__MIN_BUDGET);
    const fk__arena_header *view = NULL;
    assert_int_equal(fk__arena_view(pool->space.arena.fd, &view), 0);
    fk__pool_arena(pool)->header->connections_closed = 7;
    close_sound_pool(pool);

    assert_int_equal(view->connections_closed, 7);
    fk__arena_unview(view);
    assert_false(is_mapped(view));
}

static void another_layout_is_refused(void **state)
{
    fk__pool *pool = *state;
    fk__pool_arena(pool)->header->layout++;
    const fk__arena_header *view = NULL;
    assert_int_equal(fk__arena_view(pool->space.arena.fd, &view), -EPROTO);
}

static void a_file_that_is_no_arena_is_refused_and_closed(void **state)
{
    (void)state;
    int fd = memfd_create("empty", MFD_CLOEXEC);
    fk__pool *pool = NULL;
    assert_int_equal(fk__pool_open(&pool, fd), -EPROTO);
    assert_int_equal(fcntl(fd, F_GETFD), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_budget_out_of_range_is_refused),
        cmocka_unit_test(the_budget_is_rounded_down_to_whole_chunks),
        POOL_TEST(an_arena_cannot_be_resized_and_does_not_survive_exec),
        cmocka_unit_test(a_file_size_limit_gives_an_error_and_no_signal),
        POOL_TEST(another_process_reads_the_header_but_cannot_write_it),
        POOL_TEST(a_fork_inherits_no_mapping),
        cmocka_unit_test(a_view_follows_the_owner_and_outlives_it),
        POOL_TEST(another_layout_is_refused),
        cmocka_unit_test(a_file_that_is_no_arena_is_refused_and_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
