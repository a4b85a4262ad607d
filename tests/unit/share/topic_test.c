/* Topics across loops that take turns. */
#include "shm/ring.h"
#include "tests/support/log.h"
#include "tests/unit/share/guest.h"

static void messages_arrive_in_the_order_of_their_publishing(void **state)
{
    (void)state;
    fk_loop *loops[] = { new_worker(), new_worker(), new_worker() };
    static guest guests[3];
    for (size_t i = 0; i < 3; i++)
        enter(&guests[i], loops[i]);

    uint64_t seed = 3;
    for (int i = 0; i < 500; i++)
        fk_publish(guests[random_below(&seed, 3)].head, FK_LIT("all"), next_note(0, i % 3 == 0));
    for (size_t i = 0; i < 3; i++)
        TURN_ALL_UNTIL(has_heard_all(&guests[i]));
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(guests[i].notes, 500);
        fk_abort(guests[i].head);
    }
    TURN_ALL_UNTIL(in_use(loops[0]) + in_use(loops[1]) + in_use(loops[2]) == 0);
}

static void a_large_fan_out_takes_several_turns(void **state)
{
    (void)state;
    enum { GUESTS = 5000 };
    static guest guests[GUESTS];
    fk_loop *loop = new_worker();
    for (size_t i = 0; i < GUESTS; i++)
        enter(&guests[i], loop);
    publish(loop, 0);

    for (size_t heard = 0, before = 0; heard < GUESTS; before = heard) {
        turn_all();
        heard = 0;
        for (size_t i = 0; i < GUESTS; i++)
            heard += guests[i].notes;
        assert_true(heard - before < GUESTS / 2);
    }
}

static void a_full_ring_pauses_the_publisher_and_loses_nothing(void **state)
{
    (void)state;
    static guest speaker, listener;
    fk_loop *loop = new_worker();
    enter(&speaker, loop);
    enter(&listener, new_worker());

    while (!fk_is_paused(speaker.head))
        fk_publish(speaker.head, FK_LIT("all"), next_note(0, false));
    assert_int_equal(fk_loop_publish(loop, FK_LIT("all"), FK_LIT("")), -EAGAIN);
    assert_false(depart(&speaker));

    while (listener.notes < FK__RING)
        fk_loop_turn(fk_loop_of(listener.head), 0);
    TURN_ALL_UNTIL(!fk_is_paused(speaker.head) && has_heard_all(&listener));
    assert_int_equal(listener.notes, FK__RING + 1);
    assert_int_equal(listener.gaps, 0);
}

static void a_laggard_is_left_out_and_told(void **state)
{
    (void)state;
    static guest speaker, laggard;
    fk_loop *loop = new_worker();
    enter(&speaker, loop);
    enter(&laggard, new_worker());

    for (int i = 0; i < FK__RING + 10; i++)
        fk_publish(speaker.head, FK_LIT("all"), next_note(0, false));
    while (!has_heard_all(&speaker))
        fk_loop_turn(loop, FK_NEVER);
    capture_log();
    TURN_ALL_UNTIL(has_heard_all(&laggard));
    assert_contains(captured_log(), "fell behind");
    assert_int_equal(laggard.gaps, 1);
    assert_int_equal(laggard.notes, FK__RING);
    assert_int_equal(speaker.gaps, 0);
}

/* Outlasts the publisher's patience, and gives it one turn in which to lose it. */
static void assert_is_still_awaited(fk_loop *publisher, const fk__member *reader)
{
    usleep(120 * 1000);
    fk_loop_turn(publisher, 0);
    assert_int_equal(
        fk__peers_find(&fk__sharing_of(publisher)->peers, reader->arena->number)->left_out_before,
        0);
}

static void a_publishers_own_long_turn_leaves_nobody_out(void **state)
{
    (void)state;
    static guest listener;
    fk_loop *publisher = new_worker();
    enter(&listener, new_worker());

    for (int i = 0; i < FK__RING + 1; i++)
        publish(publisher, 0);
    assert_is_still_awaited(publisher, &server.workers[1]);
}

static void a_reader_that_moves_is_awaited_though_the_ring_stays_full(void **state)
{
    (void)state;
    static const char large[BUDGET / 8];
    static guest listener;
    fk_loop *publisher = new_worker(), *reader = new_worker();
    enter(&listener, reader);

    for (int i = 0; i < FK__RING - 1; i++)
        publish(publisher, 0);
    assert_int_equal(fk_loop_publish(publisher, FK_LIT("other"), fk_view(large, sizeof large)), 0);
    publish(publisher, 0);
    fk_loop_turn(publisher, 0);
    while (listener.notes == 0)
        fk_loop_turn(reader, 0);
    assert_true(listener.notes < FK__RING - 1);
    assert_is_still_awaited(publisher, &server.workers[1]);
}

static void so_is_one_in_the_middle_of_a_fan_out(void **state)
{
    (void)state;
    enum { GUESTS = 5000 };
    static guest guests[GUESTS];
    fk_loop *publisher = new_worker(), *reader = new_worker();
    for (size_t i = 0; i < GUESTS; i++)
        enter(&guests[i], reader);

    for (int i = 0; i < FK__RING + 1; i++)
        publish(publisher, 0);
    fk_loop_turn(publisher, 0);
    while (guests[GUESTS - 1].notes == 0)
        fk_loop_turn(reader, 0);
    assert_int_equal(guests[0].notes, 0);
    assert_is_still_awaited(publisher, &server.workers[1]);
}

static void a_dead_publishers_ring_is_read_to_its_end(void **state)
{
    (void)state;
    static guest listener;
    fk_loop *doomed = new_worker(), *loop = new_worker();
    enter(&listener, loop);
    publish(doomed, 0);
    reap(&server.workers[0]);

    TURN_ALL_UNTIL(has_heard_all(&listener));
    assert_int_equal(listener.gaps, 0);
    assert_null(fk__peers_find(&fk__sharing_of(loop)->peers, server.workers[0].arena->number));
}

static void a_publisher_that_died_unmet_is_a_gap_and_a_silent_one_is_none(void **state)
{
    (void)state;
    static guest listener;
    fk_loop *loop = new_worker();
    enter(&listener, loop);

    reap(admit());
    publish(loop, 0);
    TURN_ALL_UNTIL(has_heard_all(&listener));
    assert_int_equal(listener.gaps, 0);

    publish(new_worker(), 1);
    reap(&server.workers[2]);
    publish(loop, 0);
    TURN_ALL_UNTIL(listener.notes == 2);
    assert_int_equal(listener.gaps, 1);
}

static void a_member_catches_up_where_nobody_was_listening(void **state)
{
    (void)state;
    static guest mover;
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
    TURN_ALL_UNTIL(has_heard_all(&mover) && fk__loop_holds(origin) == 0);
    assert_int_equal(mover.notes, 11);
    assert_int_equal(mover.gaps, 0);
}

static void a_member_on_its_way_hears_of_what_died_with_a_publisher(void **state)
{
    (void)state;
    static guest mover;
    fk_loop *origin = new_worker(), *doomed = new_worker();
    enter(&mover, origin);
    assert_true(depart(&mover));
    publish(doomed, 0);
    reap(&server.workers[1]);

    arrive(&mover, new_worker());
    publish(origin, 1);
    TURN_ALL_UNTIL(mover.notes == 1);
    assert_int_equal(mover.gaps, 1);
}

/* Moves the first guests at random, among workers that run at different speeds. */
static void move_at_random(uint64_t seed, guest *guests, size_t count, int steps)
{
    fk_loop *loops[] = { new_worker(), new_worker(), new_worker() };
    for (size_t i = 0; i < count; i++)
        enter(&guests[i], loops[i % 2]);

    for (int step = 0; step < steps; step++) {
        size_t choice = random_below(&seed, 10), who = random_below(&seed, count);
        fk_loop *loop = loops[random_below(&seed, 3)];
        if (choice < 2)
            fk_loop_turn(loop, 0);
        else if (choice < 4 && guests[who % PUBLISHERS].head)
            fk_publish(guests[who % PUBLISHERS].head, FK_LIT("all"),
                       next_note(who % PUBLISHERS, who % 5 == 0));
        else if (choice < 5)
            assert_int_equal(fk_loop_publish(loop, FK_LIT("other"), FK_LIT("unheard")), 0);
        else if (guests[who % 16].head)
            depart(&guests[who % 16]);
        else
            arrive(&guests[who % 16], loop);
    }
    for (size_t i = 0; i < count; i++)
        if (!guests[i].head)
            arrive(&guests[i], loops[0]);
    for (size_t i = 0; i < count; i++) {
        TURN_ALL_UNTIL(has_heard_all(&guests[i]));
        assert_int_equal(guests[i].gaps, 0);
    }
}

static void members_that_move_at_random_hear_everything_once(void **state)
{
    (void)state;
    static guest guests[16];
    move_at_random(11, guests, 16, 6000);
}

static void so_do_those_that_move_in_the_middle_of_a_fan_out(void **state)
{
    (void)state;
    static guest guests[5000];
    move_at_random(12, guests, 5000, 600);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVER_TEST(messages_arrive_in_the_order_of_their_publishing),
        SERVER_TEST(a_large_fan_out_takes_several_turns),
        SERVER_TEST(a_full_ring_pauses_the_publisher_and_loses_nothing),
        SERVER_TEST(a_laggard_is_left_out_and_told),
        SERVER_TEST(a_publishers_own_long_turn_leaves_nobody_out),
        SERVER_TEST(a_reader_that_moves_is_awaited_though_the_ring_stays_full),
        SERVER_TEST(so_is_one_in_the_middle_of_a_fan_out),
        SERVER_TEST(a_dead_publishers_ring_is_read_to_its_end),
        SERVER_TEST(a_publisher_that_died_unmet_is_a_gap_and_a_silent_one_is_none),
        SERVER_TEST(a_member_catches_up_where_nobody_was_listening),
        SERVER_TEST(a_member_on_its_way_hears_of_what_died_with_a_publisher),
        SERVER_TEST(members_that_move_at_random_hear_everything_once),
        SERVER_TEST(so_do_those_that_move_in_the_middle_of_a_fan_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
