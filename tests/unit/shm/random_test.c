/* Seeded random allocation, freeing and trimming, against a model of who holds which bytes. */
#include "tests/unit/shm/fixture.h"

#include <string.h>

enum { HOLDERS = 400, STEPS = 20000, STAMP_STRIDE = 4096 };

typedef struct {
    block held;
    uint64_t stamp;
} holder;

typedef struct {
    fk__pool *pool;
    uint64_t seed;
    size_t in_use;
    size_t refusals;
    holder holders[HOLDERS];
} model;

/* Mostly sizes that are cached, some runs, and now and then a huge block. */
static size_t random_size(uint64_t *seed)
{
    size_t kind = random_below(seed, 100);
    if (kind == 0)
        return random_below(seed, 14 * MIB);
    size_t doublings = kind < 10 ? 18 : 14;
    return random_below(seed, (size_t)32 << random_below(seed, doublings));
}

/* Stamps are at both ends and in every page, where stray frees and decommits would erase them. */
static void write_stamps(const holder *owner)
{
    for (size_t at = 0; at < owner->held.size; at += STAMP_STRIDE)
        memcpy(owner->held.start + at, &owner->stamp, sizeof owner->stamp);
    memcpy(owner->held.start + owner->held.size - sizeof owner->stamp, &owner->stamp,
           sizeof owner->stamp);
}

static void assert_stamps_intact(const holder *owner)
{
    for (size_t at = 0; at < owner->held.size; at += STAMP_STRIDE)
        assert_memory_equal(owner->held.start + at, &owner->stamp, sizeof owner->stamp);
    assert_memory_equal(owner->held.start + owner->held.size - sizeof owner->stamp, &owner->stamp,
                        sizeof owner->stamp);
}

static bool overlaps_any(const model *world, block fresh)
{
    for (size_t i = 0; i < HOLDERS; i++) {
        block other = world->holders[i].held;
        if (other.start && other.start < fresh.start + fresh.size &&
            fresh.start < other.start + other.size)
            return true;
    }
    return false;
}

static void acquire(model *world, holder *owner)
{
    size_t wanted = random_size(&world->seed);
    block fresh = try_alloc(world->pool, wanted);
    if (!fresh.start) {
        world->refusals++;
        return;
    }
    assert_true(fresh.size >= wanted);
    assert_int_equal((uintptr_t)fresh.start % 16, 0);
    assert_false(overlaps_any(world, fresh));
    *owner = (holder){ fresh, random_next(&world->seed) };
    write_stamps(owner);
    world->in_use += fresh.size;
}

static void release(model *world, holder *owner)
{
    if (!owner->held.start)
        return;
    assert_stamps_intact(owner);
    give_back(world->pool, owner->held);
    world->in_use -= owner->held.size;
    owner->held.start = NULL;
}

static void step(model *world)
{
    holder *owner = &world->holders[random_below(&world->seed, HOLDERS)];
    release(world, owner);
    if (random_below(&world->seed, 4))
        acquire(world, owner);
    if (random_below(&world->seed, 200) == 0)
        fk__pool_trim(world->pool);
    if (random_below(&world->seed, 50) == 0) {
        assert_sound(world->pool);
        assert_int_equal(backed_bytes(world->pool), fk__pool_committed(world->pool));
    }
    assert_int_equal(fk__pool_in_use(world->pool), world->in_use);
}

/* Returns how many allocations were refused. */
static size_t churn(size_t budget, uint64_t seed)
{
    model world = { .pool = open_pool(budget), .seed = seed };
    for (int i = 0; i < STEPS; i++)
        step(&world);
    for (size_t i = 0; i < HOLDERS; i++)
        release(&world, &world.holders[i]);

    assert_int_equal(fk__pool_in_use(world.pool), 0);
    trim_fully(world.pool);
    assert_int_equal(backed_bytes(world.pool), 0);
    close_sound_pool(world.pool);
    return world.refusals;
}

static void blocks_stay_apart_and_intact_with_room_to_spare(void **state)
{
    (void)state;
    assert_int_equal(churn(GIB, 1), 0);
}

static void blocks_stay_apart_and_intact_at_the_budget(void **state)
{
    (void)state;
    assert_true(churn(16 * MIB, 2) > 0);
    assert_true(churn(48 * MIB, 3) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_stay_apart_and_intact_with_room_to_spare),
        cmocka_unit_test(blocks_stay_apart_and_intact_at_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
