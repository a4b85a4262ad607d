/* Timers. */
#include "tests/unit/loop/fixture.h"

#include <stdlib.h>

static void timers_run_by_deadline_then_by_start_and_never_early(void **state)
{
    fk_timer timers[] = { RECORDS("c"), RECORDS("d"), RECORDS("e"), RECORDS("b"), RECORDS("a") };
    fk_time delays[] = { 10, 10, 10, 9, -5 };

    for (size_t i = 0; i < 5; i++)
        fk_timer_start(*state, &timers[i], delays[i]);
    fk__loop_advance(*state, 9);
    assert_string_equal(events_seen, "ab");
    assert_true(fk_timer_is_pending(&timers[0]));
    fk__loop_advance(*state, 1);
    assert_string_equal(events_seen, "abcde");
    assert_false(fk_timer_is_pending(&timers[0]));
}

static void the_loop_sleeps_until_a_timer_is_due(void **state)
{
    fk_timer timer = RECORDS("t");
    fk_time before = fk_clock_now();
    int turns = 0;

    fk_timer_start(*state, &timer, FK_MS(20) + 1);
    for (; !events_seen[0]; turns++)
        fk_loop_turn(*state, FK_NEVER);
    assert_true(fk_clock_now() - before > FK_MS(20));
    assert_in_range(turns, 1, 2);
}

typedef struct {
    fk_timer timer;
    fk_loop *loop;
    int runs;
    fk_time began[8];
} repeater;

static void overrun_at_first(void *arg)
{
    repeater *self = arg;

    self->began[self->runs] = self->loop->now;
    if (self->runs++ == 0)
        self->loop->now += 400;
    if (self->runs == 7)
        fk_timer_cancel(self->loop, &self->timer);
}

static void a_fixed_rate_makes_up_missed_runs_and_returns_to_its_grid(void **state)
{
    repeater it = { .timer = { .run = overrun_at_first, .arg = &it }, .loop = *state };

    fk_timer_start_fixed_rate(*state, &it.timer, 10, 100);
    for (int i = 0; i < 200; i++)
        fk__loop_advance(*state, 10);
    assert_memory_equal(it.began, ((fk_time[8]){ 10, 410, 410, 410, 410, 510, 610 }),
                        sizeof it.began);
}

static void a_fixed_delay_counts_from_the_end_of_each_run(void **state)
{
    repeater it = { .timer = { .run = overrun_at_first, .arg = &it }, .loop = *state };

    fk_timer_start_fixed_delay(*state, &it.timer, 10, 100);
    for (int i = 0; i < 200; i++)
        fk__loop_advance(*state, 10);
    assert_memory_equal(it.began, ((fk_time[8]){ 10, 510, 610, 710, 810, 910, 1010 }),
                        sizeof it.began);
}

static void a_timer_that_cannot_keep_its_rate_lets_the_loop_poll_between_runs(void **state)
{
    int runs = 0;
    fk_timer timer = { .run = count, .arg = &runs };

    fk_timer_start_fixed_rate(*state, &timer, 0, 1);
    for (int turn = 1; turn <= 3; turn++) {
        fk_loop_turn(*state, FK_NEVER);
        assert_int_equal(runs, turn);
    }
    fk_timer_cancel(*state, &timer);
}

static void cancel_and_free(void *arg)
{
    repeater *victim = arg;

    record((void *)"x");
    fk_timer_cancel(victim->loop, &victim->timer);
    free(victim);
}

static void a_due_timer_can_be_cancelled_and_freed_by_a_task_a_timer_or_itself(void **state)
{
    repeater *victims[3];

    for (size_t i = 0; i < 3; i++) {
        victims[i] = malloc(sizeof *victims[i]);
        *victims[i] = (repeater){ .timer = RECORDS("!"), .loop = *state };
    }

    fk_task task = { .run = cancel_and_free, .arg = victims[0] };
    fk_timer timer = { .run = cancel_and_free, .arg = victims[1] };
    victims[2]->timer = (fk_timer){ .run = cancel_and_free, .arg = victims[2] };
    fk_task_queue(*state, &task);
    fk_timer_start(*state, &timer, 0);
    for (size_t i = 0; i < 3; i++)
        fk_timer_start_fixed_rate(*state, &victims[i]->timer, 0, 1);
    fk__loop_advance(*state, 10);
    assert_string_equal(events_seen, "xxx");
}

static void the_longest_delay_never_fires_and_disturbs_nothing(void **state)
{
    fk_timer never = RECORDS("!");
    fk_timer soon = RECORDS("s");

    fk_timer_start(*state, &never, FK_NEVER);
    fk_timer_start_fixed_rate(*state, &soon, FK_MS(1), FK_NEVER);
    while (!events_seen[0])
        fk_loop_turn(*state, FK_NEVER);
    fk_loop_turn(*state, 0);
    assert_string_equal(events_seen, "s");
    fk_timer_cancel(*state, &never);
    fk_timer_cancel(*state, &soon);
    assert_false(fk_timer_is_pending(&never));
}

static void run_by_only_brings_a_timer_forward(void **state)
{
    fk_timer timer = RECORDS("t");

    fk__timer_run_by(*state, &timer, 20);
    fk__timer_run_by(*state, &timer, 10);
    fk__timer_run_by(*state, &timer, 30);
    fk__loop_advance(*state, 10);
    assert_string_equal(events_seen, "t");
}

/* The model of a timer. */
typedef struct {
    fk_timer timer;
    fk_time due; /* FK_NEVER unless it is pending */
    fk_time *last_due;
} expectation;

static void check_order(void *arg)
{
    expectation *self = arg;

    assert_in_range(self->due, *self->last_due, FK_NEVER - 1);
    *self->last_due = self->due;
    self->due = FK_NEVER;
}

static void random_starts_moves_and_cancels_match_a_model(void **state)
{
    enum { TIMERS = 200 };
    fk_loop *loop = *state;
    expectation all[TIMERS];
    fk_time last_due = 0;
    uint64_t seed = 1;

    for (size_t i = 0; i < TIMERS; i++)
        all[i] = (expectation){ { .run = check_order, .arg = &all[i] }, FK_NEVER, &last_due };
    for (int step = 0; step < 20000; step++) {
        expectation *one = &all[random_below(&seed, TIMERS)];
        fk_time delay = (fk_time)random_below(&seed, 400);
        one->due = delay % 4 ? loop->now + delay : FK_NEVER;
        if (delay % 4)
            fk_timer_start(loop, &one->timer, delay);
        else
            fk_timer_cancel(loop, &one->timer);
        if (step % 10)
            continue;
        fk__loop_advance(loop, (fk_time)random_below(&seed, 20));
        for (size_t i = 0; i < TIMERS; i++) {
            assert_true(all[i].due > loop->now);
            assert_int_equal(fk_timer_is_pending(&all[i].timer), all[i].due != FK_NEVER);
        }
    }
    fk__loop_advance(loop, 400);
    assert_null(loop->next_timer);
}

static void start_without_a_function(void *loop)
{
    fk_timer_start(loop, &(fk_timer){ 0 }, 1);
}

static void start_without_a_period(void *loop)
{
    fk_timer_start_fixed_rate(loop, &(fk_timer)RECORDS(""), 1, 0);
}

static void start_without_a_gap(void *loop)
{
    fk_timer_start_fixed_delay(loop, &(fk_timer)RECORDS(""), 1, 0);
}

static void misuse_names_the_rule(void **state)
{
    assert_aborts(start_without_a_function, *state, "a timer needs a function");
    assert_aborts(start_without_a_period, *state, "needs a period above 0");
    assert_aborts(start_without_a_gap, *state, "needs a gap above 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MANUAL_TEST(timers_run_by_deadline_then_by_start_and_never_early),
        LOOP_TEST(the_loop_sleeps_until_a_timer_is_due),
        MANUAL_TEST(a_fixed_rate_makes_up_missed_runs_and_returns_to_its_grid),
        MANUAL_TEST(a_fixed_delay_counts_from_the_end_of_each_run),
        LOOP_TEST(a_timer_that_cannot_keep_its_rate_lets_the_loop_poll_between_runs),
        MANUAL_TEST(a_due_timer_can_be_cancelled_and_freed_by_a_task_a_timer_or_itself),
        LOOP_TEST(the_longest_delay_never_fires_and_disturbs_nothing),
        MANUAL_TEST(run_by_only_brings_a_timer_forward),
        MANUAL_TEST(random_starts_moves_and_cancels_match_a_model),
        LOOP_TEST(misuse_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
