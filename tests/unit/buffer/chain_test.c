/* Composite buffers. */
#include "tests/unit/buffer/fixture.h"

#include <fyke/chain.h>
#include <fyke/integer.h>

static void add(fk_chain *chain, fk_bytes lent)
{
    assert_int_equal(fk_chain_add(chain, lent), 0);
}

static void assert_chain(const fk_chain *chain, fk_bytes expected)
{
    assert_int_equal(chain->len, expected.len);
    for (const fk_chain_part *part = chain->first; part; part = fk_chain_part_next(part)) {
        fk_bytes bytes = fk_chain_part_bytes(part);
        assert_in_range(bytes.len, 1, expected.len);
        assert_bytes(bytes, fk_slice(expected, 0, bytes.len));
        expected = fk_skip(expected, bytes.len);
        assert_true((part == chain->last) == (expected.len == 0));
    }
    assert_int_equal(expected.len, 0);
}

static void large_parts_are_shared_and_small_ones_are_copied_together(void **state)
{
    fk_bytes large = kept(noise(&(uint64_t){ 1 }, 4096));
    fk_chain chain = { 0 };

    (void)state;
    add(&chain, FK_LIT("a"));
    add(&chain, FK_LIT(""));
    add(&chain, FK_LIT("b"));
    add(&chain, large);
    assert_bytes(fk_chain_part_bytes(chain.first), FK_LIT("ab"));
    assert_ptr_equal(fk_chain_part_bytes(fk_chain_part_next(chain.first)).ptr, large.ptr);
    fk_drop(&large);
    fk_chain_clear(&chain);
    assert_true(!chain.first && !chain.last && !chain.len);
}

static void many_small_writes_make_few_parts(void **state)
{
    fk_chain chain = { 0 };

    (void)state;
    while (chain.len < 1 << 20)
        add(&chain, FK_LIT("0123456789"));
    assert_in_range(fk__trace_count(), 1, 40);
    fk_chain_clear(&chain);
}

static void headers_between_shared_bodies_take_little_memory(void **state)
{
    fk_bytes body = kept(noise(&(uint64_t){ 1 }, 1024));
    fk_chain chain = { 0 };

    (void)state;
    for (int i = 0; i < 100; i++) {
        add(&chain, FK_LIT("header"));
        assert_in_range(fk_chain_part_bytes(chain.last).owner->capacity, 1, 512);
        add(&chain, body);
    }
    fk_chain_clear(&chain);
    fk_drop(&body);
}

static void an_integer_may_straddle_parts(void **state)
{
    fk_bytes large = kept(fk_view((char[1024]){ 3, 4 }, 1024));
    fk_chain chain = { 0 };
    char bytes[4];

    (void)state;
    add(&chain, FK_LIT("..\1\2"));
    add(&chain, large);
    fk_chain_consume(&chain, 1);
    assert_true(fk_chain_peek(&chain, 1, bytes, 4));
    assert_int_equal(fk_load_be(bytes, 4), 0x01020304);
    assert_false(fk_chain_peek(&chain, chain.len - 3, bytes, 4));
    assert_false(fk_chain_peek(&chain, SIZE_MAX, bytes, 4));
    fk_chain_clear(&chain);
    fk_drop(&large);
}

static void add_at_random(fk_chain *chain, model *flat, uint64_t *seed)
{
    fk_bytes lent = noise(seed, random_size(seed, MAX_NOISE));
    fk_bytes owned = kept(lent);

    fail_allocation(random_below(seed, 16));
    int err = fk_chain_add(chain, random_below(seed, 2) ? owned : lent);
    assert_int_equal(err, allocation_has_failed() ? -ENOMEM : 0);
    fail_allocation(0);
    if (!err)
        model_put(flat, lent);
    fk_drop(&owned);
}

static void peek_at_random(const fk_chain *chain, fk_bytes expected, uint64_t *seed)
{
    char bytes[4096];
    size_t offset = random_below(seed, chain->len + 1);
    size_t size = random_size(seed, sizeof bytes);

    assert_int_equal(fk_chain_peek(chain, offset, bytes, size), offset + size <= chain->len);
    if (offset + size <= chain->len)
        assert_bytes(fk_view(bytes, size), fk_slice(expected, offset, size));
}

static void replace_by_a_copy(fk_chain *chain)
{
    fk_chain copy = { 0 };

    assert_int_equal(fk_chain_add_all(&copy, chain), 0);
    fk_chain_clear(chain);
    *chain = copy;
}

static void random_use_with_failures_matches_a_model(void **state)
{
    static model flat;
    uint64_t seed = 1;
    fk_chain chain = { 0 };

    (void)state;
    for (int step = 0; step < 3000; step++) {
        size_t choice = random_below(&seed, 16);
        size_t some = choice == 1 ? chain.len : random_size(&seed, chain.len);
        if (choice == 0) {
            replace_by_a_copy(&chain);
        } else if (choice < 8) {
            fk_chain_consume(&chain, some);
            flat.start += some;
        } else {
            add_at_random(&chain, &flat, &seed);
        }
        assert_chain(&chain, model_bytes(&flat));
        peek_at_random(&chain, model_bytes(&flat), &seed);
    }
    fk_chain_clear(&chain);
}

static void consume_a_byte(void *chain)
{
    fk_chain_consume(chain, 1);
}

static void add_to_itself(void *chain)
{
    fk_chain_add_all(chain, chain);
}

static void misuse_names_the_rule(void **state)
{
    (void)state;
    assert_aborts(consume_a_byte, &(fk_chain){ 0 }, "consume no more than was added");
    assert_aborts(add_to_itself, &(fk_chain){ 0 }, "cannot be added to itself");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_parts_are_shared_and_small_ones_are_copied_together),
        cmocka_unit_test(many_small_writes_make_few_parts),
        cmocka_unit_test(headers_between_shared_bodies_take_little_memory),
        cmocka_unit_test(an_integer_may_straddle_parts),
        cmocka_unit_test(random_use_with_failures_matches_a_model),
        cmocka_unit_test(misuse_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
