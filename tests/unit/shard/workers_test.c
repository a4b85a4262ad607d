/* Shards among several workers' loops in one process, whose turns the test deals out. */
#include "lib/buffer/block.h"
#include "lib/shard/state.h"
#include "master/workers/placement.h"
#include "tests/unit/shard/counter.h"
#include "tests/unit/share/fixture.h"

#include <fyke/topic.h>

#include <sys/eventfd.h>

enum { SHARDS = 6, SLOTS = 3, LONG = 5000 };

static fk__shard_table table;
static fk__shard_config config;
static fk__placement placement;
static fk__worker_process *slots[SLOTS];

/* For each worker and shard: how many calls were made, and the last that ran and was answered. */
static struct history {
    uint64_t made, ran, answered, lost;
} histories[MAX_WORKERS][SHARDS];

static uint64_t counts[SHARDS]; /* what each shard's state should be */
static bool owner_has_died[SHARDS];

struct request {
    struct history *history;
    uint64_t sequence;
};

static void check_call(fk_shard *shard, fk_payload payload)
{
    const struct request *request = (const void *)payload.head.ptr;
    unsigned number = fk_shard_number(shard);
    const struct counter *counter = fk_shard_state(shard);

    if (owner_has_died[number])
        assert_true(counter->lost);
    counts[number] = owner_has_died[number] ? 1 : counts[number] + 1;
    owner_has_died[number] = false;
    assert_int_equal(counter->count, counts[number]);
    assert_int_equal(request->sequence, ++request->history->ran);
}

static void check_reply(void *arg, const fk_reply *reply)
{
    struct history *history = arg;

    history->answered++;
    history->lost += reply->result == FK_CALL_LOST;
    if (reply->result < 0)
        return;
    assert_true(history->answered <= history->ran);
    assert_int_equal(reply->body.len, history->answered % 7 ? 0 : LONG);
    if (reply->body.len)
        assert_int_equal(reply->body.ptr[LONG - 1], (char)history->answered);
}

static int call(const fk__worker_process *worker, unsigned shard)
{
    struct history *history = &histories[worker - server.workers][shard];
    struct request request = { history, history->made + 1 };
    char body[LONG];

    memset(body, (char)request.sequence, sizeof body);
    fk_payload payload = { fk_view(&request, sizeof request),
                           fk_view(body, request.sequence % 7 ? 0 : LONG) };
    int err = fk_loop_call(worker->loop, shard, payload, check_reply, history);
    history->made += !err;
    return err;
}

static void publish(void)
{
    for (int i = 0; i < placement.slot_count; i++)
        fk__placement_set_worker(&placement, i, slots[i]);
    fk__placement_update(&placement, server.peer_table.wakeup, 0, 0);
}

static fk__worker_process *fill_slot(size_t slot)
{
    slots[slot] = admit();
    assert_int_equal(fk__shards_attach(run_worker(slots[slot]), &config), 0);
    publish();
    return slots[slot];
}

static void end_worker(fk__worker_process *worker)
{
    fk__placement_release(&placement, worker);
    for (unsigned shard = 0; shard < SHARDS; shard++)
        owner_has_died[shard] |= fk__number_in(table.owners[shard]) == 0;
    reap(worker);
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (slots[slot] == worker)
            fill_slot(slot);
    publish();
}

/* As a reload does. */
static fk__worker_process *upgrade_slot(size_t slot)
{
    table.generation = ++config.generation;
    table.is_on_trial = true;
    return fill_slot(slot);
}

static bool has_settled(void)
{
    publish();
    for (size_t i = 0; i < server.count; i++)
        for (size_t shard = 0; shard < SHARDS; shard++)
            if (server.workers[i].state != FK__PROCESS_REAPED &&
                histories[i][shard].answered < histories[i][shard].made)
                return false;
    return placement.moves == 0;
}

static int set_up(void **state)
{
    start_server(state);
    memset(&table, 0, sizeof table);
    memset(histories, 0, sizeof histories);
    memset(counts, 0, sizeof counts);
    memset(owner_has_died, 0, sizeof owner_has_died);
    memset(slots, 0, sizeof slots);
    counters.on_call = check_call;
    config = (fk__shard_config){ .handler = &counter_handler, .count = SHARDS, .table = &table };
    for (size_t i = 0; i < FK__SHARD_WAKEUPS; i++)
        config.wakeups[i] = eventfd(0, EFD_NONBLOCK);
    placement = (fk__placement){ .table = &table, .count = SHARDS };
    fk__placement_spread(&placement, SLOTS);
    for (size_t slot = 0; slot < SLOTS; slot++)
        fill_slot(slot);
    TURN_ALL_UNTIL(has_settled());
    return 0;
}

static int tear_down(void **state)
{
    stop_server(state);
    for (size_t i = 0; i < FK__SHARD_WAKEUPS; i++)
        close(config.wakeups[i]);
    assert_int_equal(counters.alive, 0);
    return 0;
}

static unsigned shard_in_slot(unsigned slot)
{
    unsigned shard = 0;

    while (table.slots[shard] != slot)
        shard++;
    return shard;
}

static bool holds_slot(const fk__worker_process *worker)
{
    return worker == slots[0] || worker == slots[1] || worker == slots[2];
}

/* As the master and a worker that has lost its slot do. */
static void exit_if_done(fk__worker_process *worker)
{
    if (holds_slot(worker) || fk__placement_has_shards(&placement, worker) ||
        !fk__shards_may_exit(worker->loop))
        return;
    fk__shards_stop(worker->loop);
    end_worker(worker);
}

/* A worker that is dealt no turn for a while is as good as stopped. */
static void take_random_step(uint64_t *seed, bool with_kills)
{
    fk__worker_process *worker = &server.workers[random_below(seed, server.count)];
    size_t choice = random_below(seed, 1000);
    bool may_start = server.count < MAX_WORKERS;

    if (worker->state == FK__PROCESS_REAPED)
        return;
    if (choice < 400) {
        for (size_t count = random_below(seed, 6); count > 0 && holds_slot(worker); count--)
            call(worker, (unsigned)random_below(seed, SHARDS));
    } else if (choice < 420) {
        fk__shards_of(worker->loop)->offer.deadline = 0; /* its taker is late */
        fk__offer_check(fk__shards_of(worker->loop));
    } else if (choice < 930) {
        fk_loop_turn(worker->loop, 0);
    } else if (choice < 960) {
        exit_if_done(worker);
    } else if (choice < 985) {
        fk__placement_spread(&placement, 1 + (int)random_below(seed, SLOTS));
        publish();
    } else if (choice < 994 && may_start) {
        (choice % 3 ? upgrade_slot : fill_slot)(random_below(seed, SLOTS));
    } else if (with_kills && may_start) {
        end_worker(worker);
    }
}

static void run_random_histories(void **state, bool with_kills)
{
    uint64_t calls = 0, lost = 0;

    counters.moved_away = 0;
    for (uint64_t round = 0; round < 12; round++) {
        uint64_t seed = round;
        set_up(state);
        for (int step = 0; step < 6000; step++)
            take_random_step(&seed, with_kills);
        TURN_ALL_UNTIL(has_settled());

        for (size_t i = 0; i < server.count; i++) {
            for (const struct history *each = histories[i]; each < histories[i] + SHARDS; each++) {
                assert_true(each->ran == each->made ||
                            (with_kills && server.workers[i].state == FK__PROCESS_REAPED));
                calls += each->ran;
                lost += each->lost;
            }
        }
        tear_down(state);
    }
    assert_true(calls > 5000 && counters.moved_away > 200);
    assert_true(with_kills || lost == 0);
}

static void every_call_runs_once_and_in_order_through_any_moves(void **state)
{
    run_random_histories(state, false);
}

static void kills_cost_only_the_state_that_the_dead_worker_owned(void **state)
{
    run_random_histories(state, true);
}

static void a_copy_goes_on_after_its_takers_death_unless_a_timer_has_run(void **state)
{
    (void)state;
    fk__placement_spread(&placement, 1);
    TURN_ALL_UNTIL(has_settled());
    fk__worker_process *taker = upgrade_slot(0);
    TURN_ALL_UNTIL(has_settled());
    assert_int_equal(table.tried, SHARDS);
    assert_int_equal(counters.alive, 2 * SHARDS);

    fk_shard_set_timer(&fk__shards_of(taker->loop)->all[2], 0, 0);
    TURN_ALL_UNTIL(counters.fired == 1);
    end_worker(taker);
    for (unsigned shard = 0; shard < SHARDS; shard++)
        assert_int_equal(owner_has_died[shard], shard == 2);
}

static void a_copy_does_not_go_on_after_its_shard_has_ended(void **state)
{
    (void)state;
    fk__placement_spread(&placement, 1);
    TURN_ALL_UNTIL(has_settled());
    fk__worker_process *taker = upgrade_slot(0);
    TURN_ALL_UNTIL(has_settled());

    fk__shards_stop(taker->loop);
    assert_int_equal(fk__placement_release(&placement, taker), SHARDS);
    end_worker(taker);
}

static void a_worker_that_retires_frees_its_copies_one_in_each_turn(void **state)
{
    (void)state;
    fk__worker_process *old = slots[0];

    fk__placement_spread(&placement, 1);
    TURN_ALL_UNTIL(has_settled());
    upgrade_slot(0);
    TURN_ALL_UNTIL(has_settled());
    fk__placement_drop_copies(&placement, old);
    publish();
    fk_loop_turn(old->loop, 0);
    assert_in_range(counters.alive, SHARDS + 1, 2 * SHARDS - 1);
    TURN_ALL_UNTIL(counters.alive == SHARDS);
}

static bool was_woken(const fk__worker_process *worker)
{
    eventfd_t count;

    return eventfd_read(config.wakeups[worker->arena->number % FK__SHARD_WAKEUPS], &count) == 0;
}

static void a_turns_calls_are_one_batch_and_wake_only_a_sleeper(void **state)
{
    (void)state;
    const fk__shards *callee = fk__shards_of(slots[1]->loop);
    const fk__mailbox *mailbox = &fk__shard_peer_of(callee, slots[0]->arena->number)->mailbox;
    uint64_t batches = fk__mailbox_head(mailbox);

    for (int i = 0; i < 50; i++)
        assert_int_equal(call(slots[0], shard_in_slot(1)), 0);
    fk_loop_turn(slots[0]->loop, 0);
    assert_int_equal(fk__mailbox_head(mailbox), batches + 1);
    assert_false(was_woken(slots[1]));
    assert_false(callee->hook.may_sleep(callee->hook.arg));
    TURN_ALL_UNTIL(has_settled());

    assert_true(callee->hook.may_sleep(callee->hook.arg));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(call(slots[0], shard_in_slot(1)), 0);
        fk_loop_turn(slots[0]->loop, 0);
        assert_int_equal(was_woken(slots[1]), i == 0);
    }
    assert_false(was_woken(slots[2]));
    TURN_ALL_UNTIL(has_settled());
}

static fk_bytes stored;

static int return_stored(fk_shard *shard, fk_payload request)
{
    assert_null(request.body.owner);
    if (request.body.len)
        assert_int_equal(fk_keep(&stored, request.body), 0);
    fk_shard_reply(shard, (fk_payload){ .body = stored });
    return 0;
}

static void keep_body(void *kept, const fk_reply *reply)
{
    assert_int_equal(fk_keep(kept, reply->body), 0);
}

static void a_long_reply_is_read_in_its_owners_arena_under_one_pin(void **state)
{
    (void)state;
    static char value[100000] = "value";
    static fk_shard_handler handler;
    unsigned shard = shard_in_slot(1);
    fk_bytes received = { 0 }, again = { 0 };

    handler = counter_handler;
    handler.on_call = return_stored;
    fk__shards_of(slots[1]->loop)->all[shard].handler = &handler;
    assert_int_equal(fk_loop_call(slots[0]->loop, shard,
                                  (fk_payload){ .body = fk_view(value, sizeof value) }, keep_body,
                                  &received),
                     0);
    assert_int_equal(fk_loop_call(slots[0]->loop, shard, (fk_payload){ 0 }, keep_body, &again), 0);
    TURN_ALL_UNTIL(again.len);

    const fk__peer *owner =
        fk__peers_find(&fk__sharing_of(slots[0]->loop)->peers, slots[1]->arena->number);
    assert_int_equal(received.ptr - (const char *)owner->shared_header,
                     fk__block_publish(stored) - (const char *)fk__loop_arena(slots[1]->loop));
    assert_int_equal(owner->pins, 1);
    fk_drop(&again);
    fk_drop(&stored);
    for (int i = 0; i < 10; i++)
        turn_all();
    assert_true(in_use(slots[1]->loop) > sizeof value);
    assert_string_equal(received.ptr, "value");
    fk_drop(&received);
    TURN_ALL_UNTIL(in_use(slots[0]->loop) + in_use(slots[1]->loop) == 0);
}

static void a_stopped_worker_holds_up_a_bounded_number_of_calls_and_no_others(void **state)
{
    (void)state;
    size_t accepted = 0;

    while (call(slots[0], shard_in_slot(1)) == 0)
        if (++accepted % 100 == 0)
            fk_loop_turn(slots[0]->loop, 0);
    assert_in_range(in_use(slots[0]->loop), 1, BUDGET / 8);

    const struct history *other = &histories[0][shard_in_slot(2)];
    assert_int_equal(call(slots[0], shard_in_slot(2)), 0);
    while (!other->answered) {
        fk_loop_turn(slots[0]->loop, 0);
        fk_loop_turn(slots[2]->loop, 0);
    }
    TURN_ALL_UNTIL(has_settled());
    assert_int_equal(histories[0][shard_in_slot(1)].ran, accepted);
}

static void at_a_stop_no_worker_waits_for_calls_to_one_that_has_ended(void **state)
{
    (void)state;
    assert_false(fk__shards_may_exit(slots[0]->loop));
    assert_false(fk__shards_may_exit(slots[1]->loop));
    assert_int_equal(call(slots[0], shard_in_slot(2)), 0);
    assert_true(fk__shards_may_exit(slots[2]->loop));
    fk__shards_stop(slots[2]->loop);

    fk_loop_turn(slots[0]->loop, 0);
    assert_true(fk__shards_may_exit(slots[0]->loop));
}

static void count_message(void *count, const fk_topic_message *message)
{
    assert_non_null(message);
    ++*(int *)count;
}

static void replies_and_topic_messages_are_read_from_a_dead_worker(void **state)
{
    (void)state;
    fk__worker_process *victim = slots[1];
    fk_subscription *subscription;
    int messages = 0;

    assert_int_equal(
        fk_subscribe(&subscription, slots[0]->loop, FK_LIT("t"), count_message, &messages), 0);
    assert_int_equal(call(slots[0], shard_in_slot(1)), 0);
    fk_loop_turn(slots[0]->loop, 0);
    assert_int_equal(fk_loop_publish(victim->loop, FK_LIT("t"), FK_LIT("last words")), 0);
    fk_loop_turn(victim->loop, 0);
    end_worker(victim);

    const fk__peers *peers = &fk__sharing_of(slots[0]->loop)->peers;
    TURN_ALL_UNTIL(has_settled() && !fk__peers_find(peers, victim->arena->number));
    assert_int_equal(histories[0][shard_in_slot(1)].lost, 0);
    assert_int_equal(messages, 1);
    fk_unsubscribe(subscription);
}

static bool publish_next(fk_loop *loop, uint64_t *count)
{
    uint64_t next = *count + 1;
    int err = fk_loop_publish(loop, FK_LIT("t"), fk_view(&next, sizeof next));

    assert_true(err == 0 || err == -EAGAIN);
    *count += !err;
    return !err;
}

/* The subscriber is stalled, so it may have gaps. */
static void check_order(void *last, const fk_topic_message *message)
{
    uint64_t number;

    if (!message)
        return;
    memcpy(&number, message->bytes.ptr, sizeof number);
    assert_true(number > *(uint64_t *)last);
    *(uint64_t *)last = number;
}

static void a_shards_messages_keep_their_order_when_it_leaves_a_full_ring(void **state)
{
    (void)state;
    unsigned shard = shard_in_slot(1);
    fk_subscription *subscription;
    uint64_t count = 0, last = 0;

    assert_int_equal(fk_subscribe(&subscription, new_worker(), FK_LIT("t"), check_order, &last), 0);
    fk__peer_publisher_update(&server.peer_table);
    turn_all();
    fk__placement_spread(&placement, 1);
    publish();
    while (!fk_shard_is_local(slots[0]->loop, shard)) {
        while (fk_shard_is_local(slots[1]->loop, shard) && publish_next(slots[1]->loop, &count))
            continue;
        for (size_t slot = 0; slot < SLOTS; slot++)
            fk_loop_turn(slots[slot]->loop, 0);
    }
    assert_true(publish_next(slots[0]->loop, &count));
    TURN_ALL_UNTIL(last == count && in_use(slots[1]->loop) == 0);
    fk_unsubscribe(subscription);
}

static void slots_get_even_shares_and_a_new_one_takes_only_its_own(void **state)
{
    (void)state;
    static uint16_t before[FK__SHARDS];

    for (unsigned count = 1; count <= 300; count += 23) {
        placement = (fk__placement){ .table = &table, .count = count };
        for (int slot_count = 1; slot_count <= 40; slot_count++) {
            unsigned loads[40] = { 0 };
            fk__placement_spread(&placement, slot_count);
            for (unsigned shard = 0; shard < count; shard++) {
                uint16_t slot = table.slots[shard];
                assert_true(slot == slot_count - 1 || slot == before[shard]);
                loads[before[shard] = slot]++;
            }
            for (int slot = 0; slot < slot_count; slot++)
                assert_in_range(loads[slot] - count / (unsigned)slot_count, 0, 1);
        }
    }
}

static void the_default_count_covers_the_first_workers_and_lasts_through_a_reload(void **state)
{
    (void)state;
    fk__reload_state records = TAILQ_HEAD_INITIALIZER(records);
    fk_shard_handler handler = counter_handler;

    handler.count = 0;
    assert_int_equal(fk__placement_open(&placement, &config, &handler, &records, 1, 2, false), 0);
    assert_int_equal(config.count, 256);
    assert_int_equal(fk__placement_open(&placement, &config, &handler, &records, 1, 300, false), 0);
    assert_int_equal(config.count, 300);
    assert_int_equal(fk__placement_save(&placement, &records), 0);
    assert_int_equal(fk__placement_open(&placement, &config, &handler, &records, 2, 400, false), 0);
    assert_int_equal(config.count, 300);
    fk__reload_state_release(&records, true);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_call_runs_once_and_in_order_through_any_moves),
        cmocka_unit_test(kills_cost_only_the_state_that_the_dead_worker_owned),
        TEST(a_copy_goes_on_after_its_takers_death_unless_a_timer_has_run),
        TEST(a_copy_does_not_go_on_after_its_shard_has_ended),
        TEST(a_worker_that_retires_frees_its_copies_one_in_each_turn),
        TEST(a_turns_calls_are_one_batch_and_wake_only_a_sleeper),
        TEST(a_long_reply_is_read_in_its_owners_arena_under_one_pin),
        TEST(a_stopped_worker_holds_up_a_bounded_number_of_calls_and_no_others),
        TEST(at_a_stop_no_worker_waits_for_calls_to_one_that_has_ended),
        TEST(replies_and_topic_messages_are_read_from_a_dead_worker),
        TEST(a_shards_messages_keep_their_order_when_it_leaves_a_full_ring),
        cmocka_unit_test(slots_get_even_shares_and_a_new_one_takes_only_its_own),
        cmocka_unit_test(the_default_count_covers_the_first_workers_and_lasts_through_a_reload),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
