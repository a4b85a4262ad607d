/* Exports and pins between loops that take turns. */
#include "tests/support/allocation.h"
#include "tests/support/log.h"
#include "tests/unit/share/fixture.h"

#include <fyke/chain.h>

#include <sys/resource.h>

static fk_export_id export(fk_loop *loop, fk_bytes bytes)
{
    fk_export_id id = 0;
    assert_int_equal(fk_export(loop, bytes, &id), 0);
    return id;
}

static fk_bytes pin(fk_loop *loop, fk_export_id id)
{
    fk_bytes pinned;
    assert_int_equal(fk_pin(loop, id, &pinned), 0);
    return pinned;
}

static void assert_pins_as(fk_loop *loop, fk_export_id id, fk_bytes expected)
{
    fk_bytes pinned = pin(loop, id);
    assert_true(fk_equal(pinned, expected));
    fk_drop(&pinned);
}

static void assert_misses(fk_loop *loop, fk_export_id id)
{
    fk_bytes pinned;
    assert_int_equal(fk_pin(loop, id, &pinned), -ENOENT);
    assert_int_equal(pinned.len, 0);
}

static size_t pins_of(fk_loop *loop)
{
    return fk__sharing_of(loop)->exports.pin_count;
}

static void every_worker_pins_what_any_exported(void **state)
{
    (void)state;
    fk_export_id ids[MAX_WORKERS];
    for (size_t i = 0; i < MAX_WORKERS; i++) /* enough for a peer table of three pages */
        ids[i] = export(new_worker(), fk_view(&i, sizeof i));

    for (size_t i = 0; i < MAX_WORKERS; i++) {
        assert_int_equal(fk_export_owner(ids[i]), fk_worker_index(server.workers[i].loop));
        assert_int_equal(fk_export_owner(ids[i]), i + 1);
        for (size_t reader = 0; reader < MAX_WORKERS; reader++)
            assert_pins_as(server.workers[reader].loop, ids[i], fk_view(&i, sizeof i));
    }
}

static void withdrawn_bytes_last_as_long_as_anything_keeps_them(void **state)
{
    (void)state;
    static const char text[4000] = "long enough for a chain to share";
    fk_loop *owner = new_worker(), *reader = new_worker();
    fk_export_id id = export(owner, fk_view(text, sizeof text));
    fk_bytes pinned = pin(reader, id), again = pin(reader, id);
    fk_chain chain = { 0 };
    assert_int_equal(fk_chain_add(&chain, pinned), 0);
    assert_int_equal(pins_of(reader), 1);

    fk_withdraw(owner, id);
    assert_misses(reader, id);
    assert_misses(owner, id);
    fk_drop(&pinned);
    fk_drop(&again);
    turn_all();
    assert_true(in_use(owner) > sizeof text);
    assert_string_equal(fk_chain_part_bytes(chain.first).ptr, text);

    fk_chain_clear(&chain);
    TURN_ALL_UNTIL(in_use(owner) == 0);
}

static void stale_foreign_and_random_ids_miss(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *reader = new_worker();
    fk_export_id stale = export(owner, FK_LIT("old"));
    fk_withdraw(owner, stale);
    turn_all();
    fk_export_id id = export(owner, FK_LIT("")), own = export(reader, FK_LIT("own"));
    assert_int_equal(fk__slot_of(id), fk__slot_of(stale));

    uint64_t seed = 1;
    for (int i = 0; i < 1000; i++)
        assert_misses(reader, id ^ (1 + (random_next(&seed) >> random_below(&seed, 64) >> 2)) << 1);
    assert_misses(reader, stale);
    assert_misses(reader, 0);
    fk_withdraw(owner, stale);
    fk_withdraw(reader, stale);
    fk_withdraw(owner, 0);
    turn_all();
    turn_all();
    assert_pins_as(reader, id, FK_LIT(""));
    assert_pins_as(owner, own, FK_LIT("own"));
}

static void a_slot_that_points_outside_the_arena_misses(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *reader = new_worker();
    fk_export_id id = export(owner, FK_LIT("text"));
    fk__export_slot *slot = &fk__sharing_of(owner)->peers.own->slots[fk__slot_of(id)];

    slot->len = UINT64_MAX;
    assert_misses(reader, id);
    slot->len = 4;
    slot->offset = fk__arena_size(fk__loop_arena(owner)) - 3;
    assert_misses(reader, id);
    assert_int_equal(pins_of(reader), 0);
}

static void an_owner_that_cannot_map_a_new_worker_frees_nothing(void **state)
{
    (void)state;
    fk_loop *owner = new_worker();
    fk_export_id id = export(owner, FK_LIT("text"));
    assert_pins_as(owner, id, FK_LIT("text"));
    fk_bytes pinned = pin(new_worker(), id);

    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    capture_log();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max });
    fk_withdraw(owner, id);
    fk_loop_turn(owner, 0);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_contains(captured_log(), "cannot map the other workers' memory: Too many open files");
    assert_true(in_use(owner) > 0);

    fk_drop(&pinned);
    TURN_ALL_UNTIL(in_use(owner) == 0);
}

static void a_dead_owner_is_unmapped_after_a_shortage_of_descriptors(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *reader = new_worker();
    assert_pins_as(reader, export(owner, FK_LIT("text")), FK_LIT("text"));
    reap(&server.workers[0]);

    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    capture_log();
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max });
    fk_loop_turn(reader, 0);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_contains(captured_log(), "Too many open files");

    TURN_ALL_UNTIL(
        !fk__peers_find(&fk__sharing_of(reader)->peers, server.workers[0].arena->number));
}

static void a_dead_readers_pins_do_not_count(void **state)
{
    (void)state;
    fk_loop *owner = new_worker();
    fk_export_id id = export(owner, FK_LIT("text"));
    fk_bytes pinned = pin(new_worker(), id);

    fk_withdraw(owner, id);
    reap(&server.workers[1]);
    TURN_ALL_UNTIL(in_use(owner) == 0);
    fk_drop(&pinned);
}

static void a_dead_owners_ids_miss_even_under_its_index(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *reader = new_worker();
    fk_export_id id = export(owner, FK_LIT("first"));
    fk_bytes pinned = pin(reader, id);

    reap(&server.workers[0]);
    server.peer_table.header.newest = FK__INDEXES - 1;
    fk_loop *successor = new_worker();
    assert_int_equal(fk_worker_index(successor), fk_worker_index(owner));
    assert_pins_as(reader, export(successor, FK_LIT("other")), FK_LIT("other"));
    assert_misses(reader, id);
    assert_int_equal(fk_worker_index(new_worker()), fk_worker_index(reader) + 1);

    *(char *)fk__export_find(&fk__sharing_of(owner)->exports, id)->ptr = '!';
    assert_true(fk_equal(pinned, FK_LIT("first"))); /* so it is no longer the arena's page */
    fk_drop(&pinned);
}

static void above_its_quota_a_reader_copies(void **state)
{
    (void)state;
    enum { SIZE = BUDGET / 32, COUNT = 8, QUOTA = BUDGET / 4 / 2 };
    static const char text[SIZE] = "text";
    fk_loop *owner = new_worker(), *reader = new_worker();
    fk_bytes pinned[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        pinned[i] = pin(reader, export(owner, fk_view(text, SIZE)));
    assert_int_equal(pins_of(reader), QUOTA / SIZE);
    for (size_t i = 0; i < COUNT; i++) {
        assert_true(fk_equal(pinned[i], fk_view(text, SIZE)));
        fk_drop(&pinned[i]);
    }
}

static void readers_together_leave_the_owner_most_of_its_slots(void **state)
{
    (void)state;
    enum { WORKERS = 16, QUOTA = FK_MAX_EXPORTS / 4 / WORKERS };
    static fk_bytes pinned[QUOTA + 10];
    fk_loop *owner = new_worker(), *reader = new_worker();
    while (server.count < WORKERS)
        admit();

    for (size_t i = 0; i < QUOTA + 10; i++)
        pinned[i] = pin(reader, export(owner, FK_LIT("text")));
    size_t pins = pins_of(reader);
    for (size_t i = 0; i < QUOTA + 10; i++) {
        assert_true(fk_equal(pinned[i], FK_LIT("text")));
        fk_drop(&pinned[i]);
    }
    assert_int_equal(pins, QUOTA);
}

static void slots_and_pins_run_out_cleanly(void **state)
{
    (void)state;
    static fk_export_id ids[FK_MAX_EXPORTS];
    static fk_bytes pinned[FK__PINS + 10];
    fk_loop *owner = new_worker(), *reader = new_worker();
    fk_export_id first = export(owner, FK_LIT("text")), extra;
    fk_bytes text = pin(owner, first);
    for (size_t i = 1; i < FK_MAX_EXPORTS; i++)
        ids[i] = export(owner, text);
    assert_int_equal(fk_export(owner, text, &extra), -ENOSPC);

    for (size_t i = 1; i < FK__PINS + 10; i++)
        pinned[i] = pin(reader, ids[i]);
    assert_int_equal(pins_of(reader), FK__PINS - 1);
    for (size_t i = 1; i < FK__PINS + 10; i++) {
        assert_true(fk_equal(pinned[i], text));
        fk_drop(&pinned[i]);
    }
    fk_withdraw(owner, first);
    turn_all();
    assert_pins_as(reader, export(owner, text), text);
    fk_drop(&text);
}

static void a_slot_is_not_reused_after_its_last_generation(void **state)
{
    (void)state;
    fk_loop *owner = new_worker();
    fk_export_id first = export(owner, FK_LIT("text"));
    fk_withdraw(owner, first);
    turn_all();

    fk__sharing_of(owner)->exports.records[fk__slot_of(first)].generation = FK__GENERATIONS - 2;
    fk_export_id last = export(owner, FK_LIT("text"));
    assert_int_equal(fk_export_owner(last), fk_export_owner(first));
    fk_withdraw(owner, last);
    turn_all();
    assert_int_not_equal(fk__slot_of(export(owner, FK_LIT("text"))), fk__slot_of(first));
}

static void export_and_pin(void *arg)
{
    (void)arg;
    fk_loop *loop = NULL;
    fk_export_id id = 0;
    fk_bytes pinned = { 0 };

    int err = fk_loop_new(&loop, &(fk_loop_options){ .memory = BUDGET });
    if (!err)
        err = fk_export(loop, FK_LIT("text"), &id);
    if (!err)
        err = fk_pin(loop, id, &pinned);
    assert_true(err ? allocation_has_failed() : fk_equal(pinned, FK_LIT("text")));
    fk_drop(&pinned);
    fk_loop_free(loop);
}

static void a_plain_loop_pins_its_own_whatever_allocation_fails(void **state)
{
    (void)state;
    fail_each_allocation(export_and_pin, NULL);
}

static void two_workers_overwrite_one_value_in_turn_without_running_out(void **state)
{
    (void)state;
    fk_loop *workers[] = { new_worker(), new_worker() };
    fk_export_id latest = 0;

    for (size_t i = 0; i < 2 * FK_MAX_EXPORTS + 100; i++) {
        fk_export_id id = export(workers[i % 2], FK_LIT("value"));
        fk_withdraw(workers[i % 2], latest);
        latest = id;
        if (i % 1000 == 0)
            turn_all();
    }
    assert_pins_as(workers[0], latest, FK_LIT("value"));
    fk_withdraw(workers[0], latest);
    TURN_ALL_UNTIL(in_use(workers[0]) == 0 && in_use(workers[1]) == 0);
}

static void more_withdrawals_than_a_shared_header_shows_all_reach_the_owner(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *other = new_worker();

    for (size_t i = 0; i < 3 * (size_t)FK__REQUESTS; i++)
        fk_withdraw(other, export(owner, FK_LIT("value")));
    TURN_ALL_UNTIL(in_use(owner) == 0);
    TURN_ALL_UNTIL(fk__sharing_of(other)->exports.request_count == 0);
}

static void a_worker_stays_until_the_owner_has_seen_its_withdrawal(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *other = new_worker();
    fk_export_id id = export(owner, FK_LIT("value"));

    fk_withdraw(other, id);
    fk_loop_turn(other, 0);
    assert_int_equal(fk__loop_holds(other), 1);
    TURN_ALL_UNTIL(fk__loop_holds(other) == 0);
    assert_misses(other, id);
}

static void a_withdrawal_outlasts_the_worker_that_asked_and_spares_pinned_bytes(void **state)
{
    (void)state;
    fk_loop *owner = new_worker(), *other = new_worker(), *reader = new_worker();
    fk_export_id id = export(owner, FK_LIT("value"));
    fk_bytes pinned = pin(reader, id);

    turn_all();
    fk_withdraw(other, id);
    fk_loop_turn(other, 0);
    reap(&server.workers[1]);
    turn_all();
    assert_misses(reader, id);
    assert_true(in_use(owner) > 0 && fk_equal(pinned, FK_LIT("value")));
    fk_drop(&pinned);
    TURN_ALL_UNTIL(in_use(owner) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVER_TEST(every_worker_pins_what_any_exported),
        SERVER_TEST(two_workers_overwrite_one_value_in_turn_without_running_out),
        SERVER_TEST(more_withdrawals_than_a_shared_header_shows_all_reach_the_owner),
        SERVER_TEST(a_worker_stays_until_the_owner_has_seen_its_withdrawal),
        SERVER_TEST(a_withdrawal_outlasts_the_worker_that_asked_and_spares_pinned_bytes),
        SERVER_TEST(withdrawn_bytes_last_as_long_as_anything_keeps_them),
        SERVER_TEST(stale_foreign_and_random_ids_miss),
        SERVER_TEST(a_slot_that_points_outside_the_arena_misses),
        SERVER_TEST(an_owner_that_cannot_map_a_new_worker_frees_nothing),
        SERVER_TEST(a_dead_owner_is_unmapped_after_a_shortage_of_descriptors),
        SERVER_TEST(a_dead_readers_pins_do_not_count),
        SERVER_TEST(a_dead_owners_ids_miss_even_under_its_index),
        SERVER_TEST(above_its_quota_a_reader_copies),
        SERVER_TEST(readers_together_leave_the_owner_most_of_its_slots),
        SERVER_TEST(slots_and_pins_run_out_cleanly),
        SERVER_TEST(a_slot_is_not_reused_after_its_last_generation),
        cmocka_unit_test(a_plain_loop_pins_its_own_whatever_allocation_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
