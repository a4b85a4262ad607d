/* The map of an arena too large to commit in a test, so its entries are filled in directly. */
#include "shm/layers.h"
#include "tests/support/unit.h"

static void a_large_arena_has_several_chunks_to_a_tile(void **state)
{
    (void)state;
    static fk__space_entry entries[4 * FK__MAP_TILES];
    static fk__pool pool = { .space = { .entries = entries,
                                        .len = sizeof entries / sizeof *entries } };
    fk__chunk_map map;

    fk__chunk_map_draw(&map, &pool);
    assert_int_equal(map.count, 0);

    entries[0].state = entries[1].state = entries[2].state = FK__TAKEN;
    entries[7].state = FK__IDLE;
    entries[2 * FK__MAP_TILES - 1].state = FK__TAKEN;
    fk__chunk_map_draw(&map, &pool);
    assert_int_equal(map.chunks_per_tile, 2);
    assert_int_equal(map.count, FK__MAP_TILES);
    assert_memory_equal(map.tiles, ((uint8_t[]){ 100, 50, FK__UNCOMMITTED, 0 }), 4);

    entries[(size_t)2 * FK__MAP_TILES].state = FK__TAKEN;
    fk__chunk_map_draw(&map, &pool);
    assert_int_equal(map.chunks_per_tile, 3);
    assert_int_equal(map.count, 2 * FK__MAP_TILES / 3 + 1);
    assert_int_equal(map.tiles[map.count - 1], 67);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_arena_has_several_chunks_to_a_tile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
