/* The cache of freed blocks, and trimming. */
#include "tests/unit/shm/fixture.h"

/* Allocates `count` blocks and then frees them all. */
static void burst(fk__pool *pool, size_t size, size_t count)
{
    block blocks[FK__CACHE_DEPTH];
    assert_true(count <= FK__CACHE_DEPTH);
    for (size_t i = 0; i < count; i++)
        blocks[i] = must_alloc(pool, size);
    for (size_t i = 0; i < count; i++)
        give_back(pool, blocks[i]);
}

static void a_header_plus_a_receive_buffer_is_cached_and_the_warmest_comes_first(void **state)
{
    fk__pool *pool = *state;
    for (size_t size = 16; size <= 64 * KIB; size *= 2) {
        block cold = must_alloc(pool, 64 + size);
        block warm = must_alloc(pool, 64 + size);
        give_back(pool, cold);
        give_back(pool, warm);
        assert_int_equal(pool->cache.bytes, cold.size + warm.size);

        block again = must_alloc(pool, 64 + size);
        assert_ptr_equal(again.start, warm.start);
        assert_int_equal(again.size, warm.size);
        assert_ptr_equal(must_alloc(pool, 64 + size).start, cold.start);
    }
}

static void the_cache_holds_at_most_an_eighth_of_the_budget(void **state)
{
    fk__pool *pool = *state;
    for (size_t size = 32 * KIB; size <= 128 * KIB; size += 16 * KIB)
        burst(pool, size, 50);
    assert_in_range(pool->cache.bytes, MIB, 2 * MIB);
    assert_int_equal(fk__pool_in_use(pool), 0);
}

static void a_burst_of_one_size_leaves_room_for_others(void **state)
{
    fk__pool *pool = *state;
    burst(pool, 64 * KIB, 100);
    size_t before = pool->cache.bytes;
    burst(pool, 256, 100);
    assert_int_equal(pool->cache.bytes, before + 100 * 256);
}

static void trimming_evicts_only_the_blocks_that_went_unused(void **state)
{
    fk__pool *pool = *state;
    burst(pool, KIB, 10);
    fk__pool_trim(pool);
    assert_int_equal(pool->cache.bytes, 10 * KIB);

    burst(pool, KIB, 3);
    fk__pool_trim(pool);
    assert_int_equal(pool->cache.bytes, 3 * KIB);

    fk__pool_trim(pool);
    assert_int_equal(pool->cache.bytes, 0);
}

static void cached_blocks_give_way_before_a_request_is_refused(void **state)
{
    fk__pool *pool = *state;
    burst(pool, 64 * KIB, 10);
    burst(pool, 100, 10);
    must_alloc(pool, 12 * MIB);
    assert_int_equal(exhaust(pool, 128 * KIB), 32);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(a_header_plus_a_receive_buffer_is_cached_and_the_warmest_comes_first),
        POOL_TEST(the_cache_holds_at_most_an_eighth_of_the_budget),
        POOL_TEST(a_burst_of_one_size_leaves_room_for_others),
        POOL_TEST(trimming_evicts_only_the_blocks_that_went_unused),
        POOL_TEST(cached_blocks_give_way_before_a_request_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
