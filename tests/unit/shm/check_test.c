/* The checker and the poisoning do catch damage. */
#include "tests/unit/shm/fixture.h"

#include "shm/poison.h"

/* Flips bits in a field, expects the checker to name the rule, and repairs the field. */
#define ASSERT_CATCHES(pool, field, bits, rule)                                                    \
    do {                                                                                           \
        (field) ^= (bits);                                                                         \
        assert_broken(pool, rule);                                                                 \
        (field) ^= (bits);                                                                         \
        assert_sound(pool);                                                                        \
    } while (0)

static void assert_broken(const fk__pool *pool, const char *rule)
{
    const char *broken = fk__pool_check(pool);
    assert_string_equal(broken ? broken : "none", rule);
}

static void the_checker_catches_damaged_counts(void **state)
{
    fk__pool *pool = *state;
    give_back(pool, must_alloc(pool, 100));
    ASSERT_CATCHES(pool, pool->space.taken, 2, "the space counts its chunks");
    ASSERT_CATCHES(pool, pool->space.budget, 4, "no more is committed than the budget");
    ASSERT_CATCHES(pool, pool->runs.free_pages, 1, "the lists count their free pages");
    ASSERT_CATCHES(pool, pool->cache.bytes, 16, "the cache counts its bytes");
    ASSERT_CATCHES(pool, pool->allocated, 16, "the pool counts its allocated bytes");
}

static void the_checker_catches_a_damaged_chunk(void **state)
{
    fk__pool *pool = *state;
    fk__chunk *chunk = chunk_of(pool, must_alloc(pool, 64 * KIB).start);
    ASSERT_CATCHES(pool, chunk->used.words[3], 1, "a chunk counts its free pages");
    ASSERT_CATCHES(pool, chunk->longest_run, 1, "a chunk knows its longest run");
    ASSERT_CATCHES(pool, chunk->list, 1, "a chunk is in the list for its usage");
    ASSERT_CATCHES(pool, pool->runs.lists[FK__Q25].occupied, 2, "a list marks its occupied bins");
}

static void the_checker_catches_a_damaged_subpage(void **state)
{
    fk__pool *pool = *state;
    fk__chunk *chunk = chunk_of(pool, must_alloc(pool, 48).start);
    fk__subpage *subpage = chunk->subpages[0];
    ASSERT_CATCHES(pool, subpage->used.words[1], 1, "a subpage counts its used slots");
    ASSERT_CATCHES(pool, subpage->slots, 1, "slots fill their subpage");
    ASSERT_CATCHES(pool, subpage->pages, 4, "a subpage owns its pages");
}

static void the_checker_catches_wrong_blocks_in_the_cache(void **state)
{
    fk__pool *pool = *state;
    block first = must_alloc(pool, 16);
    block second = must_alloc(pool, 16);
    give_back(pool, first);
    give_back(pool, second);
    void **top = &pool->cache.bins[0].blocks[1];

    *top = first.start;
    assert_broken(pool, "a block is cached once");
    *top = second.start + 16;
    assert_broken(pool, "a cached block is allocated in its class");
    *top = second.start;
}

static void assert_poisoned(block range, bool expected)
{
    assert_int_equal(FK__IS_POISONED(range.start), expected);
    assert_int_equal(FK__IS_POISONED(range.start + range.size - 1), expected);
}

static void only_held_blocks_may_be_touched(void **state)
{
    fk__pool *pool = *state;
    if (!FK__POISONING)
        skip();
    static const size_t sizes[] = { 16, 80 * KIB, MIB, 8 * MIB };
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        for (int use = 0; use < 2; use++) {
            block held = must_alloc(pool, sizes[i]);
            assert_poisoned(held, false);
            if (held.size < FK__CHUNK_SIZE)
                assert_poisoned((block){ held.start + held.size, 1 }, true);
            give_back(pool, held);
            assert_poisoned(held, true);
        }
    }
}

static void no_poison_outlives_the_pool(void **state)
{
    (void)state;
    if (!FK__POISONING)
        skip();
    fk__pool *pool = open_pool(FK__MIN_BUDGET);
    block cached = must_alloc(pool, 16);
    block trimmed = must_alloc(pool, 8 * MIB);
    give_back(pool, trimmed);
    trim_fully(pool);
    give_back(pool, cached);
    close_sound_pool(pool);

    assert_poisoned(cached, false);
    assert_poisoned(trimmed, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(the_checker_catches_damaged_counts),
        POOL_TEST(the_checker_catches_a_damaged_chunk),
        POOL_TEST(the_checker_catches_a_damaged_subpage),
        POOL_TEST(the_checker_catches_wrong_blocks_in_the_cache),
        POOL_TEST(only_held_blocks_may_be_touched),
        cmocka_unit_test(no_poison_outlives_the_pool),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
