/* Rounding requests up to classes. */
#include "tests/unit/shm/fixture.h"

static void requests_round_up_to_their_class(void **state)
{
    (void)state;
    static const size_t cases[][2] = {
        { 0, 16 },
        { 17, 32 },
        { 65, 80 },
        { 513, 640 },
        { 8193, 10240 },
        { 28673, 32768 },
        { 64 * KIB + 24, 80 * KIB },
        { 4 * MIB, 4 * MIB },
        { 4 * MIB + 1, 8 * MIB },
        { 9 * MIB, 12 * MIB },
    };
    fk__pool *pool = open_pool(64 * MIB);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_int_equal(must_alloc(pool, cases[i][0]).size, cases[i][1]);
    close_sound_pool(pool);
}

static void every_size_gets_the_smallest_class_that_holds_it(void **state)
{
    (void)state;
    unsigned expected = 0;
    for (size_t size = 0; size <= FK__CHUNK_SIZE; size++) {
        expected += size > fk__class_size(expected);
        assert_int_equal(fk__class_of(size), expected);
    }
    assert_int_equal(expected, 67);
}

static void the_tables_end_at_the_classes_that_they_name(void **state)
{
    (void)state;
    assert_int_equal(fk__class_size(FK__SMALL_CLASSES - 1), FK__MAX_SMALL);
    assert_int_equal(fk__class_size(FK__CACHED_CLASSES - 1), FK__MAX_CACHED);
    assert_int_equal(fk__runs_bin(FK__CHUNK_PAGES), FK__BINS - 1);
}

/* Otherwise a search could be led to a chunk whose longest run is too short. */
static void every_run_class_is_whole_pages_and_starts_a_bin(void **state)
{
    (void)state;
    for (unsigned i = FK__SMALL_CLASSES; fk__class_size(i) <= FK__CHUNK_SIZE; i++) {
        unsigned pages = (unsigned)fk__class_size(i) / FK__PAGE_SIZE;
        assert_int_equal(fk__class_size(i) % FK__PAGE_SIZE, 0);
        assert_int_equal(fk__runs_bin(pages), fk__runs_bin(pages - 1) + 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_round_up_to_their_class),
        cmocka_unit_test(every_size_gets_the_smallest_class_that_holds_it),
        cmocka_unit_test(the_tables_end_at_the_classes_that_they_name),
        cmocka_unit_test(every_run_class_is_whole_pages_and_starts_a_bin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
