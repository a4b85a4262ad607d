/* Views, keeping them, and messages. */
#include "tests/unit/buffer/fixture.h"

#include <fyke/message.h>

static void views_compare_by_content(void **state)
{
    static const fk_bytes with_nul = FK_LIT_INIT("a\0b");

    (void)state;
    assert_int_equal(with_nul.len, 3);
    assert_true(fk_equal(fk_text("abc"), fk_slice(FK_LIT("xabcx"), 1, 3)));
    assert_true(fk_equal((fk_bytes){ 0 }, FK_LIT("")));
    assert_false(fk_equal(with_nul, FK_LIT("a\0c")));
    assert_false(fk_equal(FK_LIT("ab"), FK_LIT("abc")));
}

static void prefix_may_be_empty_or_whole_but_no_longer(void **state)
{
    (void)state;
    assert_true(fk_starts_with(FK_LIT("abc"), FK_LIT("ab")));
    assert_true(fk_starts_with(FK_LIT("abc"), FK_LIT("abc")));
    assert_true(fk_starts_with((fk_bytes){ 0 }, FK_LIT("")));
    assert_false(fk_starts_with(FK_LIT("abc"), FK_LIT("bc")));
    assert_false(fk_starts_with(fk_view("abc", 2), FK_LIT("abc")));
}

static void only_ascii_letters_have_a_case(void **state)
{
    (void)state;
    assert_true(fk_equal_nocase(FK_LIT("Az-Z"), FK_LIT("aZ-z")));
    assert_false(fk_equal_nocase(FK_LIT("a"), FK_LIT("ab")));
    assert_false(fk_equal_nocase(FK_LIT("@"), FK_LIT("`")));
    assert_false(fk_equal_nocase(FK_LIT("["), FK_LIT("{")));
    assert_false(fk_equal_nocase(FK_LIT("\xc4"), FK_LIT("\xe4")));
}

static void splitting_gives_empty_parts_and_then_the_rest(void **state)
{
    fk_bytes rest = FK_LIT("a,,bc");
    fk_bytes part;

    (void)state;
    assert_true(fk_split(&rest, ',', &part));
    assert_bytes(part, FK_LIT("a"));
    assert_true(fk_split(&rest, ',', &part));
    assert_bytes(part, FK_LIT(""));
    assert_false(fk_split(&rest, ',', &part));
    assert_bytes(part, FK_LIT("bc"));
    assert_int_equal(rest.len, 0);
    assert_false(fk_split(&(fk_bytes){ 0 }, ',', &part));
}

static void a_kept_slice_outlives_its_parent_and_frees_the_block(void **state)
{
    fk_bytes parent = kept(FK_LIT("hello, world"));
    fk_bytes slice = kept(fk_skip(parent, 7));

    (void)state;
    assert_ptr_equal(slice.ptr, parent.ptr + 7);
    fk_drop(&parent);
    assert_null(parent.owner);
    assert_bytes(slice, FK_LIT("world"));
    assert_int_equal(fk__trace_count(), 1);
    fk_drop(&slice);
    fk_drop(&slice);
    assert_int_equal(fk__trace_count(), 0);
}

static void a_small_slice_does_not_pin_a_large_block(void **state)
{
    fk_bytes large = kept(noise(&(uint64_t){ 1 }, 4096));
    fk_bytes small = kept(fk_slice(large, 5, 100));

    (void)state;
    assert_ptr_not_equal(small.owner, large.owner);
    assert_bytes(small, fk_slice(large, 5, 100));
    fk_drop(&small);
    fk_drop(&large);
}

static void a_thread_that_may_not_share_copies(void **state)
{
    fk_bytes lent = kept(FK_LIT("bytes"));

    (void)state;
    assert_true(fk__block_allow_sharing(false));
    fk_bytes copy = kept(lent);
    assert_false(fk__block_allow_sharing(true));
    assert_int_equal(lent.owner->refs, 1);
    fk_drop(&copy);
    fk_drop(&lent);
}

static void a_failed_keep_is_empty_and_safe_to_drop(void **state)
{
    fk_bytes out = FK_LIT("stale");

    (void)state;
    fail_allocation(1);
    assert_int_equal(fk_keep(&out, FK_LIT("bytes")), -ENOMEM);
    assert_int_equal(out.len, 0);
    fk_drop(&out);
}

static void memory_is_aligned_and_an_absurd_size_is_refused(void **state)
{
    void *memory = fk_alloc(1);

    (void)state;
    assert_int_equal((uintptr_t)memory % alignof(max_align_t), 0);
    fk_free(memory);
    fk_free(NULL);
    assert_null(fk_alloc(SIZE_MAX - 1));
}

static void a_message_unwraps_only_as_its_own_type(void **state)
{
    fk_msg msg = FK_MSG(fk_bytes, &(fk_bytes){ "ab", 2, NULL });

    (void)state;
    assert_bytes(*FK_AS(fk_bytes, msg), FK_LIT("ab"));
    assert_null(FK_AS(fk_chain, msg));
}

static void keep_a_message(void *lent)
{
    fk_msg copy;

    if (fk_msg_keep(&copy, *(fk_msg *)lent) < 0)
        assert_true(allocation_has_failed() && !copy.type);
    fk_msg_drop(&copy);
}

static void a_kept_message_owns_its_bytes_or_else_nothing(void **state)
{
    char text[] = "lent";
    fk_bytes bytes = fk_text(text);
    fk_msg lent = FK_MSG(fk_bytes, &bytes);
    fk_msg copy;

    (void)state;
    fail_each_allocation(keep_a_message, &lent);
    assert_int_equal(fk_msg_keep(&copy, lent), 0);
    text[0] = 'b';
    assert_bytes(*FK_AS(fk_bytes, copy), FK_LIT("lent"));
    fk_msg_drop(&copy);
    assert_null(copy.type);
}

static void a_kept_chain_is_independent_or_else_nothing(void **state)
{
    fk_bytes large = kept(noise(&(uint64_t){ 1 }, 4096));
    fk_chain chain = { 0 };
    fk_msg lent = FK_MSG(fk_chain, &chain);
    fk_msg copy;

    (void)state;
    assert_int_equal(fk_chain_add(&chain, FK_LIT("head")), 0);
    assert_int_equal(fk_chain_add(&chain, large), 0);
    fail_each_allocation(keep_a_message, &lent);
    assert_int_equal(fk_msg_keep(&copy, lent), 0);
    fk_chain_clear(&chain);
    assert_bytes(fk_chain_part_bytes(FK_AS(fk_chain, copy)->last), large);
    fk_msg_drop(&copy);
    fk_drop(&large);
}

static void skip_too_far(void *bytes)
{
    (void)fk_skip(*(fk_bytes *)bytes, 4);
}

static void a_slice_outside_its_bytes_names_the_rule(void **state)
{
    (void)state;
    assert_aborts(skip_too_far, &(fk_bytes)FK_LIT_INIT("abc"), "a slice lies inside its bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_compare_by_content),
        cmocka_unit_test(prefix_may_be_empty_or_whole_but_no_longer),
        cmocka_unit_test(only_ascii_letters_have_a_case),
        cmocka_unit_test(splitting_gives_empty_parts_and_then_the_rest),
        cmocka_unit_test(a_kept_slice_outlives_its_parent_and_frees_the_block),
        cmocka_unit_test(a_small_slice_does_not_pin_a_large_block),
        cmocka_unit_test(a_thread_that_may_not_share_copies),
        cmocka_unit_test(a_failed_keep_is_empty_and_safe_to_drop),
        cmocka_unit_test(memory_is_aligned_and_an_absurd_size_is_refused),
        cmocka_unit_test(a_message_unwraps_only_as_its_own_type),
        cmocka_unit_test(a_kept_message_owns_its_bytes_or_else_nothing),
        cmocka_unit_test(a_kept_chain_is_independent_or_else_nothing),
        cmocka_unit_test(a_slice_outside_its_bytes_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
