/* Integers in both byte orders. */
#include "tests/unit/buffer/fixture.h"

#include <fyke/integer.h>

static void every_size_agrees_with_shifting_byte_by_byte(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (size_t round = 0; round < 800; round++) {
        size_t size = 1 + round % 8;
        uint64_t value = random_next(&seed);
        unsigned char be[10] = { 0 };
        unsigned char le[10] = { 0 };

        fk_store_be(be + 1, size, value);
        fk_store_le(le + 1, size, value);
        for (size_t i = 0; i < size; i++) {
            assert_int_equal(le[1 + i], value >> 8 * i & 0xff);
            assert_int_equal(be[size - i], value >> 8 * i & 0xff);
        }
        assert_int_equal(be[0] | le[0] | be[size + 1] | le[size + 1], 0);
        assert_int_equal(fk_load_be(be + 1, size), value & UINT64_MAX >> (64 - 8 * size));
        assert_int_equal(fk_load_le(le + 1, size), value & UINT64_MAX >> (64 - 8 * size));
    }
}

static void what_is_put_can_be_taken(void **state)
{
    fk_buf buf = { 0 };
    uint64_t value = 0;

    (void)state;
    fk_buf_put_be(&buf, 3, 0x010203);
    fk_buf_put_le(&buf, 2, (uint64_t)-2);

    fk_bytes rest = fk_buf_bytes(&buf);
    assert_bytes(rest, FK_LIT("\1\2\3\xfe\xff"));
    assert_true(fk_take_be(&rest, 3, &value));
    assert_int_equal(value, 0x010203);
    assert_true(fk_take_le(&rest, 2, &value));
    assert_int_equal((int16_t)value, -2);
    assert_int_equal(rest.len, 0);
    fk_buf_clear(&buf);
}

static void taking_past_the_end_changes_nothing(void **state)
{
    fk_bytes rest = FK_LIT("abc");
    uint64_t value = 7;

    (void)state;
    assert_false(fk_take_be(&rest, 4, &value));
    assert_false(fk_take_le(&rest, 4, &value));
    assert_int_equal(value, 7);
    assert_bytes(rest, FK_LIT("abc"));
}

static void store(void *size)
{
    fk_store_be((char[16]){ 0 }, *(size_t *)size, 1);
}

static void an_impossible_size_names_the_rule(void **state)
{
    (void)state;
    assert_aborts(store, &(size_t){ 0 }, "1 to 8 bytes");
    assert_aborts(store, &(size_t){ 9 }, "1 to 8 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_agrees_with_shifting_byte_by_byte),
        cmocka_unit_test(what_is_put_can_be_taken),
        cmocka_unit_test(taking_past_the_end_changes_nothing),
        cmocka_unit_test(an_impossible_size_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
