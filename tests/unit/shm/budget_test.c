/* The budget, the reserve, and memory going back to the system. */
#include "tests/unit/shm/fixture.h"

#include <malloc.h>
#include <string.h>

static void small_blocks_can_use_the_whole_budget_and_no_more(void **state)
{
    fk__pool *pool = *state;
    assert_int_equal(exhaust(pool, KIB), 16 * KIB);
    assert_null(try_alloc(pool, 1).start);
    assert_int_equal(fk__pool_in_use(pool), 16 * MIB);
    assert_int_equal(backed_bytes(pool), 16 * MIB);
}

static void an_impossible_size_is_refused_and_changes_nothing(void **state)
{
    fk__pool *pool = *state;
    static const size_t sizes[] = { 13 * MIB, 16 * MIB + 1, SIZE_MAX / 2, SIZE_MAX - 1, SIZE_MAX };
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        block refused = try_alloc(pool, sizes[i]);
        assert_null(refused.start);
        assert_int_equal(refused.size, sizes[i]);
    }
    assert_int_equal(backed_bytes(pool), 0);
}

static void big_blocks_of_any_size_leave_an_eighth_for_small_ones(void **state)
{
    (void)state;
    static const size_t sizes[] = { 128 * KIB + 1, MIB, 3 * MIB, 4 * MIB, 8 * MIB, 56 * MIB };
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        fk__pool *pool = open_pool(64 * MIB);
        exhaust(pool, sizes[i]);
        assert_int_equal(fk__pool_committed(pool), 56 * MIB);
        assert_true(exhaust(pool, 128 * KIB) >= 64);
        close_sound_pool(pool);
    }
}

static void a_big_block_stays_out_of_a_reserved_chunk_that_small_ones_opened(void **state)
{
    fk__pool *pool = *state;
    assert_int_equal(exhaust(pool, MIB), 12);
    must_alloc(pool, 64 * KIB);
    assert_null(try_alloc(pool, 128 * KIB + 1).start);
}

static void a_huge_block_fits_although_others_hold_scattered_chunks(void **state)
{
    (void)state;
    fk__pool *pool = open_pool(64 * MIB);
    block blocks[14];
    for (int i = 0; i < 14; i++)
        blocks[i] = must_alloc(pool, 4 * MIB);
    for (int i = 0; i < 14; i += 2)
        give_back(pool, blocks[i]);

    must_alloc(pool, 28 * MIB);
    assert_int_equal(backed_bytes(pool), fk__pool_committed(pool));
    assert_in_range(backed_bytes(pool), 56 * MIB, 64 * MIB);
    close_sound_pool(pool);
}

static void idle_chunks_go_back_to_the_system_after_a_delay(void **state)
{
    fk__pool *pool = *state;
    block kept = must_alloc(pool, 100);
    memcpy(kept.start, "kept", 5);
    give_back(pool, must_alloc(pool, 8 * MIB));

    trim_times(pool, FK__IDLE_TRIMS - 1);
    assert_int_equal(backed_bytes(pool), 12 * MIB);
    fk__pool_trim(pool);
    assert_int_equal(backed_bytes(pool), 4 * MIB);
    assert_string_equal(kept.start, "kept");

    give_back(pool, kept);
    trim_fully(pool);
    assert_int_equal(backed_bytes(pool), 0);
    assert_int_equal(fk__pool_committed(pool), 0);
}

static void idle_chunks_are_reused_before_lower_holes(void **state)
{
    (void)state;
    fk__pool *pool = open_pool(64 * MIB);
    block low = must_alloc(pool, 8 * MIB);
    block high = must_alloc(pool, 8 * MIB);
    give_back(pool, low);
    trim_fully(pool);
    give_back(pool, high);

    assert_ptr_equal(must_alloc(pool, 8 * MIB).start, high.start);
    assert_int_equal(backed_bytes(pool), 8 * MIB);
    close_sound_pool(pool);
}

static void a_vast_budget_costs_nothing_until_it_is_used(void **state)
{
    (void)state;
    fk__pool *pool = open_pool(512 * GIB);
    assert_int_equal(backed_bytes(pool), 0);
    assert_true(malloc_usable_size(pool) < 128 * KIB);

    must_alloc(pool, 1);
    assert_int_equal(backed_bytes(pool), FK__CHUNK_SIZE);
    assert_int_equal(pool->space.len, 1);
    close_sound_pool(pool);
}

static void a_lower_budget_takes_effect_as_memory_is_freed(void **state)
{
    (void)state;
    fk__pool *pool = open_pool(16 * MIB);
    size_t size = 24 * MIB;
    assert_int_equal(fk__pool_spare(pool), 12 * MIB);
    fk__pool_set_budget(pool, 32 * MIB);
    void *large = fk__pool_alloc(pool, &size);
    assert_non_null(large);

    fk__pool_set_budget(pool, 0);
    assert_int_equal(fk__pool_spare(pool), 0);
    assert_null(fk__pool_check(pool));
    fk__pool_free(pool, large, size);
    while (fk__pool_committed(pool) > 0)
        fk__pool_trim(pool);
    assert_null(fk__pool_alloc(pool, &(size_t){ 16 * MIB }));
    assert_int_equal(fk__pool_spare(pool), 12 * MIB);
    close_sound_pool(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lower_budget_takes_effect_as_memory_is_freed),
        POOL_TEST(small_blocks_can_use_the_whole_budget_and_no_more),
        POOL_TEST(an_impossible_size_is_refused_and_changes_nothing),
        cmocka_unit_test(big_blocks_of_any_size_leave_an_eighth_for_small_ones),
        POOL_TEST(a_big_block_stays_out_of_a_reserved_chunk_that_small_ones_opened),
        cmocka_unit_test(a_huge_block_fits_although_others_hold_scattered_chunks),
        POOL_TEST(idle_chunks_go_back_to_the_system_after_a_delay),
        cmocka_unit_test(idle_chunks_are_reused_before_lower_holes),
        cmocka_unit_test(a_vast_budget_costs_nothing_until_it_is_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
