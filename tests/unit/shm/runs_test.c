/* Runs, subpages and the lists by usage, driven from below the cache. */
#include "tests/unit/shm/fixture.h"

static char *take_run(fk__pool *pool, unsigned pages)
{
    char *run = fk__runs_alloc(&pool->runs, pages);
    assert_non_null(run);
    pool->allocated += pages * (size_t)FK__PAGE_SIZE;
    return run;
}

static void give_run(fk__pool *pool, const char *run, unsigned pages)
{
    fk__runs_free(&pool->runs, run, pages);
    pool->allocated -= pages * (size_t)FK__PAGE_SIZE;
}

static void disable_cache(fk__pool *pool)
{
    pool->cache.limit = 0;
}

static void adjacent_runs_merge_in_any_order(void **state)
{
    fk__pool *pool = *state;
    static const int orders[][3] = { { 0, 1, 2 }, { 0, 2, 1 }, { 1, 0, 2 },
                                     { 1, 2, 0 }, { 2, 0, 1 }, { 2, 1, 0 } };
    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++) {
        char *runs[4];
        for (int j = 0; j < 4; j++)
            runs[j] = take_run(pool, 128);
        for (int j = 0; j < 3; j++)
            give_run(pool, runs[orders[i][j]], 128);
        assert_ptr_equal(take_run(pool, 384), runs[0]);

        give_run(pool, runs[3], 128);
        give_run(pool, runs[0], 384);
        assert_ptr_equal(take_run(pool, FK__CHUNK_PAGES), runs[0]);
        give_run(pool, runs[0], FK__CHUNK_PAGES);
    }
}

static void a_run_takes_the_lowest_gap_that_is_long_enough(void **state)
{
    fk__pool *pool = *state;
    char *short_gap = take_run(pool, 4);
    take_run(pool, 1);
    char *long_gap = take_run(pool, 8);
    take_run(pool, 1);
    give_run(pool, short_gap, 4);
    give_run(pool, long_gap, 8);

    assert_ptr_equal(take_run(pool, 5), long_gap);
    assert_ptr_equal(take_run(pool, 3), short_gap);
}

static void a_filling_chunk_moves_up_the_lists(void **state)
{
    fk__pool *pool = *state;
    for (unsigned used = 1; used <= FK__CHUNK_PAGES; used++) {
        unsigned expected = used < 123   ? FK__INIT
                            : used < 251 ? FK__Q0
                            : used < 379 ? FK__Q25
                            : used < 512 ? FK__Q50
                                         : FK__Q100;
        assert_int_equal(chunk_of(pool, take_run(pool, 1))->list, expected);
    }
}

static void a_draining_chunk_moves_down_and_ends_idle(void **state)
{
    fk__pool *pool = *state;
    char *base = take_run(pool, FK__CHUNK_PAGES);
    for (unsigned used = FK__CHUNK_PAGES - 1; used > 0; used--) {
        give_run(pool, base + used * (size_t)FK__PAGE_SIZE, 1);
        unsigned expected = used < 123   ? FK__Q0
                            : used < 251 ? FK__Q25
                            : used < 379 ? FK__Q50
                                         : FK__Q75;
        assert_int_equal(chunk_of(pool, base)->list, expected);
    }
    give_run(pool, base, 1);
    assert_int_equal(fk__space_entry_at(&pool->space, base)->state, FK__IDLE);
}

static void a_well_used_chunk_is_filled_before_a_little_used_one(void **state)
{
    fk__pool *pool = *state;
    char *well_used = take_run(pool, 384);
    char *little_used = take_run(pool, 160);
    assert_ptr_not_equal(chunk_of(pool, well_used), chunk_of(pool, little_used));
    assert_ptr_equal(chunk_of(pool, take_run(pool, 4)), chunk_of(pool, well_used));
}

static void a_chunk_size_block_is_a_run_and_one_byte_more_is_huge(void **state)
{
    fk__pool *pool = *state;
    assert_non_null(chunk_of(pool, must_alloc(pool, FK__CHUNK_SIZE).start));
    assert_null(chunk_of(pool, must_alloc(pool, FK__CHUNK_SIZE + 1).start));
}

static void emptied_subpages_return_every_run_but_one(void **state)
{
    fk__pool *pool = *state;
    disable_cache(pool);
    block blocks[5];
    for (int i = 0; i < 5; i++)
        blocks[i] = must_alloc(pool, FK__PAGE_SIZE);
    assert_int_equal(pool->runs.free_pages, FK__CHUNK_PAGES - 5);
    for (int i = 0; i < 5; i++)
        give_back(pool, blocks[i]);
    assert_int_equal(pool->runs.free_pages, FK__CHUNK_PAGES - 1);

    give_back(pool, must_alloc(pool, FK__PAGE_SIZE));
    assert_int_equal(pool->runs.free_pages, FK__CHUNK_PAGES - 1);
}

static void a_full_subpage_serves_again_once_a_slot_is_freed(void **state)
{
    fk__pool *pool = *state;
    disable_cache(pool);
    block first = must_alloc(pool, 48);
    for (size_t slot = 1; slot < 512; slot++)
        assert_ptr_equal(must_alloc(pool, 48).start, first.start + slot * 48);
    assert_int_equal(pool->runs.free_pages, FK__CHUNK_PAGES - 3);
    must_alloc(pool, 48);
    assert_int_equal(pool->runs.free_pages, FK__CHUNK_PAGES - 6);

    give_back(pool, first);
    assert_ptr_equal(must_alloc(pool, 48).start, first.start);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(adjacent_runs_merge_in_any_order),
        POOL_TEST(a_run_takes_the_lowest_gap_that_is_long_enough),
        POOL_TEST(a_filling_chunk_moves_up_the_lists),
        POOL_TEST(a_draining_chunk_moves_down_and_ends_idle),
        POOL_TEST(a_well_used_chunk_is_filled_before_a_little_used_one),
        POOL_TEST(a_chunk_size_block_is_a_run_and_one_byte_more_is_huge),
        POOL_TEST(emptied_subpages_return_every_run_but_one),
        POOL_TEST(a_full_subpage_serves_again_once_a_slot_is_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
