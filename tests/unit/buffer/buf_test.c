/* Growable buffers. */
#include "tests/unit/buffer/fixture.h"

#include <fyke/buf.h>

static void a_zeroed_buffer_is_empty_and_takes_every_call(void **state)
{
    fk_buf buf = { 0 };

    (void)state;
    fk_buf_put(&buf, (fk_bytes){ 0 });
    fk_buf_consume(&buf, 0);
    fk_buf_truncate(&buf, 0);
    assert_int_equal(fk_buf_bytes(&buf).len, 0);
    assert_non_null(fk_buf_reserve(&buf, 0));
    fk_buf_clear(&buf);
    assert_null(buf.block);
}

static void build_text(void *unused)
{
    fk_buf buf = { 0 };

    (void)unused;
    fk_buf_put_decimal(&buf, 0);
    fk_buf_printf(&buf, "%500s", "x");
    fk_buf_put_decimal(&buf, SIZE_MAX);
    assert_int_equal(buf.failed, allocation_has_failed());
    if (!buf.failed) {
        assert_bytes(fk_slice(fk_buf_bytes(&buf), 0, 2), FK_LIT("0 "));
        assert_bytes(fk_skip(fk_buf_bytes(&buf), 500), FK_LIT("x18446744073709551615"));
    }
    fk_buf_clear(&buf);
}

static void text_is_appended_or_the_buffer_says_that_it_failed(void **state)
{
    (void)state;
    fail_each_allocation(build_text, NULL);
}

static void an_overflowing_write_changes_nothing_and_stops_later_ones_until_truncated(void **state)
{
    fk_buf buf = { 0 };

    (void)state;
    fk_buf_put(&buf, FK_LIT("abc"));
    assert_null(fk_buf_reserve(&buf, SIZE_MAX - 1));
    fk_buf_put(&buf, FK_LIT("lost"));
    assert_true(buf.failed);
    assert_bytes(fk_buf_bytes(&buf), FK_LIT("abc"));

    fk_buf_truncate(&buf, 2);
    fk_buf_put(&buf, FK_LIT("d"));
    assert_false(buf.failed);
    assert_bytes(fk_buf_bytes(&buf), FK_LIT("abd"));
    fk_buf_clear(&buf);
}

/* Appends a byte, and returns how many had to move for it. */
static size_t cost_of_a_byte(fk_buf *buf)
{
    const char *before = buf->start;

    fk_buf_put(buf, FK_LIT("x"));
    return buf->start == before ? 0 : fk_buf_len(buf);
}

static void growing_and_sliding_move_each_byte_a_few_times_at_most(void **state)
{
    enum { SIZE = 100000 };
    fk_buf buf = { 0 };
    size_t moved = 0;

    (void)state;
    for (size_t i = 0; i < SIZE; i++)
        moved += cost_of_a_byte(&buf);
    assert_in_range(moved, 1, 2 * SIZE);
    for (size_t i = 0; i < 10 * SIZE; i++) {
        fk_buf_consume(&buf, 1);
        moved += cost_of_a_byte(&buf);
    }
    assert_in_range(moved, 1, 13 * SIZE);
    assert_in_range(buf.block->capacity, SIZE, 2 * SIZE);
    fk_buf_clear(&buf);
}

static void change_at_random(fk_buf *buf, model *flat, uint64_t *seed)
{
    size_t some = random_below(seed, fk_buf_len(buf) + 1);
    fk_bytes more = noise(seed, random_size(seed, 4096));

    switch (random_below(seed, 8)) {
    case 0:
    case 1:
        fk_buf_consume(buf, some);
        flat->start += some;
        break;
    case 2:
        fk_buf_truncate(buf, some);
        flat->end = flat->start + some;
        break;
    case 3:
        memset(fk_buf_reserve(buf, more.len), '!', more.len); /* scribbles, and commits nothing */
        break;
    default:
        fk_buf_put(buf, more);
        model_put(flat, more);
    }
}

static void random_use_matches_a_model_and_never_changes_kept_bytes(void **state)
{
    static model flat;
    static model snapshot;
    uint64_t seed = 1;
    fk_buf buf = { 0 };
    fk_bytes held = { 0 };

    (void)state;
    for (int step = 0; step < 30000; step++) {
        change_at_random(&buf, &flat, &seed);
        assert_true(buf.start <= buf.end && buf.end <= buf.limit);
        assert_bytes(fk_buf_bytes(&buf), model_bytes(&flat));
        assert_bytes(held, model_bytes(&snapshot));
        if (random_below(&seed, 8) == 0) {
            fk_drop(&held);
            held = kept(fk_skip(fk_buf_bytes(&buf), random_size(&seed, fk_buf_len(&buf))));
            snapshot.end = 0;
            model_put(&snapshot, held);
        }
    }
    fk_drop(&held);
    fk_buf_clear(&buf);
}

static void consume_one(void *buf)
{
    fk_buf_consume(buf, 1);
}

static void truncate_to_one(void *buf)
{
    fk_buf_truncate(buf, 1);
}

static void commit_one(void *buf)
{
    fk_buf_commit(buf, 1);
}

static void misuse_names_the_rule(void **state)
{
    (void)state;
    assert_aborts(consume_one, &(fk_buf){ 0 }, "consume no more than was written");
    assert_aborts(truncate_to_one, &(fk_buf){ 0 }, "truncate to no more than was written");
    assert_aborts(commit_one, &(fk_buf){ 0 }, "commit no more than was reserved");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_zeroed_buffer_is_empty_and_takes_every_call),
        cmocka_unit_test(text_is_appended_or_the_buffer_says_that_it_failed),
        cmocka_unit_test(an_overflowing_write_changes_nothing_and_stops_later_ones_until_truncated),
        cmocka_unit_test(growing_and_sliding_move_each_byte_a_few_times_at_most),
        cmocka_unit_test(random_use_matches_a_model_and_never_changes_kept_bytes),
        cmocka_unit_test(misuse_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
