/* Topics across loops that take turns. */
#include "shm/ring.h"
#include "tests/support/log.h"
#include "tests/unit/share/subscriber.h"

static void messages_arrive_in_the_order_of_their_publishing(void **state)
{
    (void)state;
    fk_loop *loops[] = { new_worker(), new_worker(), new_worker() };
    static subscriber subscribers[3];
    for (size_t i = 0; i < 3; i++)
        enter(&subscribers[i], loops[i]);

    uint64_t seed = 3;
    for (int i = 0; i < 500; i++)
        fk_publish(subscribers[random_below(&seed, 3)].head, FK_LIT("all"),
                   next_message(0, i % 3 == 0));
    for (size_t i = 0; i < 3; i++)
        TURN_ALL_UNTIL(has_received_all(&subscribers[i]));
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(subscribers[i].messages, 500);
        fk_abort(subscribers[i].head);
    }
    TURN_ALL_UNTIL(in_use(loops[0]) + in_use(loops[1]) + in_use(loops[2]) == 0);
}

static void a_large_fan_out_takes_several_turns(void **state)
{
    (void)state;
    enum { SUBSCRIBERS = 5000 };
    static subscriber subscribers[SUBSCRIBERS];
    fk_loop *loop = new_worker();
    for (size_t i = 0; i < SUBSCRIBERS; i++)
        enter(&subscribers[i], loop);
    publish(loop, 0);

    for (size_t heard = 0, before = 0; heard < SUBSCRIBERS; before = heard) {
        turn_all();
        heard = 0;
        for (size_t i = 0; i < SUBSCRIBERS; i++)
            heard += subscribers[i].messages;
        assert_true(heard - before < SUBSCRIBERS / 2);
    }
}

static void a_full_ring_pauses_the_publisher_and_loses_nothing(void **state)
{
    (void)state;
    static subscriber speaker, member;
    fk_loop *loop = new_worker();
    enter(&speaker, loop);
    enter(&member, new_worker());

    while (!fk_is_paused(speaker.head))
        fk_publish(speaker.head, FK_LIT("all"), next_message(0, false));
    assert_int_equal(fk_loop_publish(loop, FK_LIT("all"), FK_LIT("")), -EAGAIN);
    assert_false(depart(&speaker));

    while (member.messages < FK__RING)
        fk_loop_turn(fk_loop_of(member.head), 0);
    TURN_ALL_UNTIL(!fk_is_paused(speaker.head) && has_received_all(&member));
    assert_int_equal(member.messages, FK__RING + 1);
    assert_int_equal(member.gaps, 0);
}

static void a_stalled_reader_is_skipped_and_gets_a_gap(void **state)
{
    (void)state;
    static subscriber speaker, stalled;
    fk_loop *loop = new_worker();
    enter(&speaker, loop);
    enter(&stalled, new_worker());

    for (int i = 0; i < FK__RING + 10; i++)
        fk_publish(speaker.head, FK_LIT("all"), next_message(0, false));
    while (!has_received_all(&speaker))
        fk_loop_turn(loop, FK_NEVER);
    capture_log();
    TURN_ALL_UNTIL(has_received_all(&stalled));
    assert_contains(captured_log(), "fell behind");
    assert_int_equal(stalled.gaps, 1);
    assert_int_equal(stalled.messages, FK__RING);
    assert_int_equal(speaker.gaps, 0);
}

/* Waits past the stall timeout, and gives the publisher one turn in which to skip the reader. */
static void assert_is_still_awaited(fk_loop *publisher, const fk__worker_process *reader)
{
    usleep(120 * 1000);
    fk_loop_turn(publisher, 0);
    assert_int_equal(
        fk__peers_find(&fk__sharing_of(publisher)->peers, reader->arena->number)->skipped_before,
        0);
}

static void a_publishers_own_long_turn_skips_nobody(void **state)
{
    (void)state;
    static subscriber member;
    fk_loop *publisher = new_worker();
    enter(&member, new_worker());

    for (int i = 0; i < FK__RING + 1; i++)
        publish(publisher, 0);
    assert_is_still_awaited(publisher, &server.workers[1]);
}

static void a_reader_that_moves_is_awaited_though_the_ring_stays_full(void **state)
{
    (void)state;
    static const char large[BUDGET / 8];
    static subscriber member;
    fk_loop *publisher = new_worker(), *reader = new_worker();
    enter(&member, reader);

    for (int i = 0; i < FK__RING - 1; i++)
        publish(publisher, 0);
    assert_int_equal(fk_loop_publish(publisher, FK_LIT("other"), fk_view(large, sizeof large)), 0);
    publish(publisher, 0);
    fk_loop_turn(publisher, 0);
    while (member.messages == 0)
        fk_loop_turn(reader, 0);
    assert_true(member.messages < FK__RING - 1);
    assert_is_still_awaited(publisher, &server.workers[1]);
}

static void so_is_one_in_the_middle_of_a_fan_out(void **state)
{
    (void)state;
    enum { SUBSCRIBERS = 5000 };
    static subscriber subscribers[SUBSCRIBERS];
    fk_loop *publisher = new_worker(), *reader = new_worker();
    for (size_t i = 0; i < SUBSCRIBERS; i++)
        enter(&subscribers[i], reader);

    for (int i = 0; i < FK__RING + 1; i++)
        publish(publisher, 0);
    fk_loop_turn(publisher, 0);
    while (subscribers[SUBSCRIBERS - 1].messages == 0)
        fk_loop_turn(reader, 0);
    assert_int_equal(subscribers[0].messages, 0);
    assert_is_still_awaited(publisher, &server.workers[1]);
}

static void a_dead_publishers_ring_is_read_to_its_end(void **state)
{
    (void)state;
    static subscriber member;
    fk_loop *doomed = new_worker(), *loop = new_worker();
    enter(&member, loop);
    publish(doomed, 0);
    reap(&server.workers[0]);

    TURN_ALL_UNTIL(has_received_all(&member));
    assert_int_equal(member.gaps, 0);
    assert_null(fk__peers_find(&fk__sharing_of(loop)->peers, server.workers[0].arena->number));
}

static void a_publisher_that_died_unseen_is_a_gap_and_a_silent_one_is_none(void **state)
{
    (void)state;
    static subscriber member;
    fk_loop *loop = new_worker();
    enter(&member, loop);

    reap(admit());
    publish(loop, 0);
    TURN_ALL_UNTIL(has_received_all(&member));
    assert_int_equal(member.gaps, 0);

    publish(new_worker(), 1);
    reap(&server.workers[2]);
    publish(loop, 0);
    TURN_ALL_UNTIL(member.messages == 2);
    assert_int_equal(member.gaps, 1);
}

static void a_member_catches_up_where_nobody_was_reading(void **state)
{
    (void)state;
    static subscriber mover;
    fk_loop *origin = new_worker(), *publisher = new_worker();
    enter(&mover, origin);
    publish(publisher, 0);
    assert_true(depart(&mover));
    assert_int_equal(fk__loop_holds(origin), 1);

    for (int i = 0; i < 10; i++) {
        publish(i % 2 ? origin : publisher, 0);
        turn_all();
    }
    arrive(&mover, new_worker());
    TURN_ALL_UNTIL(has_received_all(&mover) && fk__loop_holds(origin) == 0);
    assert_int_equal(mover.messages, 11);
    assert_int_equal(mover.gaps, 0);
}

static void a_member_on_its_way_gets_a_gap_for_what_died_with_a_publisher(void **state)
{
    (void)state;
    static subscriber mover;
    fk_loop *origin = new_worker(), *doomed = new_worker();
    enter(&mover, origin);
    assert_true(depart(&mover));
    publish(doomed, 0);
    reap(&server.workers[1]);

    arrive(&mover, new_worker());
    publish(origin, 1);
    TURN_ALL_UNTIL(mover.messages == 1);
    assert_int_equal(mover.gaps, 1);
}

/* Moves the first subscribers at random, among workers that run at different speeds. */
static void move_at_random(uint64_t seed, subscriber *subscribers, size_t count, int steps)
{
    fk_loop *loops[] = { new_worker(), new_worker(), new_worker() };
    for (size_t i = 0; i < count; i++)
        enter(&subscribers[i], loops[i % 2]);

    for (int step = 0; step < steps; step++) {
        size_t choice = random_below(&seed, 10), who = random_below(&seed, count);
        fk_loop *loop = loops[random_below(&seed, 3)];
        if (choice < 2)
            fk_loop_turn(loop, 0);
        else if (choice < 4 && subscribers[who % PUBLISHERS].head)
            fk_publish(subscribers[who % PUBLISHERS].head, FK_LIT("all"),
                       next_message(who % PUBLISHERS, who % 5 == 0));
        else if (choice < 5)
            assert_int_equal(fk_loop_publish(loop, FK_LIT("other"), FK_LIT("unheard")), 0);
        else if (subscribers[who % 16].head)
            depart(&subscribers[who % 16]);
        else
            arrive(&subscribers[who % 16], loop);
    }
    for (size_t i = 0; i < count; i++)
        if (!subscribers[i].head)
            arrive(&subscribers[i], loops[0]);
    for (size_t i = 0; i < count; i++) {
        TURN_ALL_UNTIL(has_received_all(&subscribers[i]));
        assert_int_equal(subscribers[i].gaps, 0);
    }
}

static void members_that_move_at_random_receive_everything_once(void **state)
{
    (void)state;
    static subscriber subscribers[16];
    move_at_random(11, subscribers, 16, 6000);
}

static void so_do_those_that_move_in_the_middle_of_a_fan_out(void **state)
{
    (void)state;
    static subscriber subscribers[5000];
    move_at_random(12, subscribers, 5000, 600);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVER_TEST(messages_arrive_in_the_order_of_their_publishing),
        SERVER_TEST(a_large_fan_out_takes_several_turns),
        SERVER_TEST(a_full_ring_pauses_the_publisher_and_loses_nothing),
        SERVER_TEST(a_stalled_reader_is_skipped_and_gets_a_gap),
        SERVER_TEST(a_publishers_own_long_turn_skips_nobody),
        SERVER_TEST(a_reader_that_moves_is_awaited_though_the_ring_stays_full),
        SERVER_TEST(so_is_one_in_the_middle_of_a_fan_out),
        SERVER_TEST(a_dead_publishers_ring_is_read_to_its_end),
        SERVER_TEST(a_publisher_that_died_unseen_is_a_gap_and_a_silent_one_is_none),
        SERVER_TEST(a_member_catches_up_where_nobody_was_reading),
        SERVER_TEST(a_member_on_its_way_gets_a_gap_for_what_died_with_a_publisher),
        SERVER_TEST(members_that_move_at_random_receive_everything_once),
        SERVER_TEST(so_do_those_that_move_in_the_middle_of_a_fan_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
