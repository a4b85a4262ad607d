/* What the pool asks of the system, and what it does when the system refuses. */
#include "tests/unit/shm/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The four functions below replace libc's in this program, to count calls and to fail them. */
static unsigned commits;
static size_t mapped_ahead;
static off_t system_memory = INT64_MAX;
static int heap_calls_before_failure = -1;

int fallocate(int fd, int mode, off_t offset, off_t len)
{
    struct stat file;
    if (fstat(fd, &file) < 0 || file.st_blocks * 512 + len > system_memory) {
        errno = ENOSPC;
        return -1;
    }
    commits++;
    return (int)syscall(SYS_fallocate, fd, mode, offset, len);
}

int madvise(void *addr, size_t len, int advice)
{
    mapped_ahead += advice == MADV_POPULATE_WRITE ? len : 0;
    return (int)syscall(SYS_madvise, addr, len, advice);
}

void *reallocarray(void *ptr, size_t nmemb, size_t size)
{
    if (heap_calls_before_failure == 0)
        return NULL;
    heap_calls_before_failure -= heap_calls_before_failure > 0;
    size_t bytes = nmemb * size;
    return realloc(ptr, bytes ? bytes : 1);
}

void *calloc(size_t nmemb, size_t size)
{
    void *memory = reallocarray(NULL, nmemb, size);
    if (memory)
        explicit_bzero(memory, nmemb * size);
    return memory;
}

static void freeing_and_allocating_again_commits_nothing_more(void **state)
{
    (void)state;
    static const size_t sizes[] = { 100, 80 * KIB, MIB, 4 * MIB, 10 * MIB };
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        fk__pool *pool = open_pool(16 * MIB);
        commits = 0;
        for (int second = 0; second < 4 * FK__IDLE_TRIMS; second++) {
            give_back(pool, must_alloc(pool, sizes[i]));
            fk__pool_trim(pool);
        }
        assert_int_equal(commits, (sizes[i] + FK__CHUNK_SIZE - 1) / FK__CHUNK_SIZE);
        close_sound_pool(pool);
    }
}

static void only_the_new_chunks_of_a_huge_block_are_mapped_ahead(void **state)
{
    fk__pool *pool = *state;
    mapped_ahead = 0;
    give_back(pool, must_alloc(pool, MIB));
    assert_int_equal(mapped_ahead, 0);

    give_back(pool, must_alloc(pool, 12 * MIB));
    give_back(pool, must_alloc(pool, 12 * MIB));
    assert_int_equal(mapped_ahead, 8 * MIB);
}

static void a_refused_commit_fails_only_that_allocation(void **state)
{
    fk__pool *pool = *state;
    system_memory = 9 * MIB;
    block refused = try_alloc(pool, 12 * MIB);
    size_t granted = exhaust(pool, MIB);
    system_memory = INT64_MAX;

    assert_null(refused.start);
    assert_int_equal(granted, 8);
    assert_int_equal(exhaust(pool, MIB), 4);
}

static void idle_chunks_give_way_when_the_system_is_full(void **state)
{
    (void)state;
    fk__pool *pool = open_pool(64 * MIB);
    block idle = must_alloc(pool, 8 * MIB);
    must_alloc(pool, 4 * MIB);
    give_back(pool, idle);

    system_memory = 17 * MIB;
    block huge = try_alloc(pool, 12 * MIB);
    system_memory = INT64_MAX;

    assert_non_null(huge.start);
    assert_int_equal(backed_bytes(pool), 16 * MIB);
    close_sound_pool(pool);
}

/* Fails each heap call of a first allocation in turn. Returns how many there are. */
static int fail_each_heap_call(size_t size)
{
    for (int allowed = 0;; allowed++) {
        fk__pool *pool = open_pool(16 * MIB);
        heap_calls_before_failure = allowed;
        block got = try_alloc(pool, size);
        heap_calls_before_failure = -1;

        assert_sound(pool);
        give_back(pool, got.start ? got : must_alloc(pool, size));
        trim_fully(pool);
        assert_int_equal(backed_bytes(pool), 0);
        close_sound_pool(pool);
        if (got.start)
            return allowed;
    }
}

static void a_full_heap_fails_an_allocation_and_loses_nothing(void **state)
{
    (void)state;
    assert_int_equal(fail_each_heap_call(100), 3);
    assert_int_equal(fail_each_heap_call(MIB), 2);
    assert_int_equal(fail_each_heap_call(8 * MIB), 1);
}

static void a_full_heap_fails_opening_and_closes_the_arena(void **state)
{
    (void)state;
    int fd = -1;
    fk__pool *pool = NULL;
    assert_int_equal(fk__arena_create(FK__MIN_BUDGET, &fd), 0);
    heap_calls_before_failure = 0;
    int err = fk__pool_open(&pool, fd);
    heap_calls_before_failure = -1;

    assert_int_equal(err, -ENOMEM);
    assert_int_equal(fcntl(fd, F_GETFD), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(freeing_and_allocating_again_commits_nothing_more),
        POOL_TEST(only_the_new_chunks_of_a_huge_block_are_mapped_ahead),
        POOL_TEST(a_refused_commit_fails_only_that_allocation),
        cmocka_unit_test(idle_chunks_give_way_when_the_system_is_full),
        cmocka_unit_test(a_full_heap_fails_an_allocation_and_loses_nothing),
        cmocka_unit_test(a_full_heap_fails_opening_and_closes_the_arena),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
