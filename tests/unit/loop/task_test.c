/* Tasks, and how they share a turn with I/O and timers. */
#include "tests/unit/loop/fixture.h"

static void tell_ready(void *text, unsigned events)
{
    (void)events;
    record(text);
}

static void a_turn_runs_watches_then_tasks_then_timers_then_tail_tasks(void **state)
{
    fk_watch watch = { .ready = tell_ready, .arg = (void *)"w" };
    fk_task tail = RECORDS("z");
    fk_timer timer = RECORDS("t");
    fk_task first = RECORDS("1");
    fk_task second = RECORDS("2");

    fk_task_queue_tail(*state, &tail);
    fk_timer_start(*state, &timer, 0);
    fk_task_queue(*state, &first);
    fk_task_queue(*state, &second);
    watch_busy_descriptor(*state, &watch);
    fk_loop_turn(*state, FK_NEVER);
    assert_string_equal(events_seen, "w12tz");
    close_watch(*state, &watch);
}

static void a_task_is_queued_once_and_can_be_taken_back(void **state)
{
    fk_task twice = RECORDS("a");
    fk_task cancelled = RECORDS("b");

    fk_task_queue_tail(*state, &twice);
    fk_task_queue(*state, &cancelled);
    fk_task_queue(*state, &twice);
    fk_task_cancel(&cancelled);
    fk_task_cancel(&cancelled);
    fk_loop_turn(*state, FK_NEVER);
    assert_string_equal(events_seen, "a");
}

static void with_no_io_tasks_run_64_to_a_turn_and_no_poll_blocks(void **state)
{
    fk_task tasks[200];
    int runs = 0;

    for (size_t i = 0; i < 200; i++) {
        tasks[i] = (fk_task){ .run = count, .arg = &runs };
        fk_task_queue(*state, &tasks[i]);
    }
    for (int turn = 1; turn <= 4; turn++) {
        fk_loop_turn(*state, FK_NEVER);
        assert_int_equal(runs, turn < 4 ? 64 * turn : 200);
    }
}

static void an_endless_task_starves_neither_descriptors_nor_timers(void **state)
{
    spinner endless = { .loop = *state };
    int reads = 0;
    fk_watch watch = { .ready = count_ready, .arg = &reads };
    fk_timer timer = RECORDS("t");

    spin(&endless);
    watch_busy_descriptor(*state, &watch);
    fk_timer_start(*state, &timer, FK_MS(5));
    while (!events_seen[0] || reads < 3)
        fk_loop_turn(*state, FK_NEVER);
    assert_true(endless.runs >= 3 * 64);
    fk_task_cancel(&endless.task);
    close_watch(*state, &watch);
}

static void spend_2_ms(void *unused, unsigned events)
{
    (void)unused;
    (void)events;
    usleep(2000);
}

static void the_io_ratio_sets_the_time_that_tasks_get(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ .io_ratio = 20 });
    spinner endless = { .loop = loop };
    fk_watch watch = { .ready = spend_2_ms };

    (void)state;
    spin(&endless);
    watch_busy_descriptor(loop, &watch);

    fk_time before = fk_clock_now();
    fk_loop_turn(loop, 0);
    assert_true(fk_clock_now() - before >= FK_MS(2 + 8));
    fk_task_cancel(&endless.task);
    close_watch(loop, &watch);
    fk_loop_free(loop);
}

static void spin_1000_times(void *arg)
{
    spinner *self = arg;

    if (++self->runs < 1000)
        fk_task_queue(self->loop, &self->task);
}

static void a_ratio_of_100_drains_the_queue_with_what_is_added_meanwhile(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ .io_ratio = 100 });
    spinner again = { .task = { .run = spin_1000_times, .arg = &again }, .loop = loop };

    (void)state;
    fk_task_queue(loop, &again.task);
    fk_loop_turn(loop, 0);
    assert_int_equal(again.runs, 1000);
    fk_loop_free(loop);
}

static void take_a_turn(void *loop)
{
    fk_loop_turn(loop, 0);
}

static void free_loop(void *loop)
{
    fk_loop_free(loop);
}

static void *queue_a_task(void *loop)
{
    fk_task_queue(loop, &(fk_task)RECORDS(""));
    return NULL;
}

static void queue_from_another_thread(void *loop)
{
    pthread_join(new_thread(queue_a_task, loop), NULL);
}

static void run_as_a_task(void *task)
{
    fk_loop *loop = new_loop((fk_loop_options){ 0 });

    ((fk_task *)task)->arg = loop;
    fk_task_queue(loop, task);
    fk_loop_turn(loop, 0);
}

static void misuse_names_the_rule(void **state)
{
    (void)state;
    assert_aborts(run_as_a_task, &(fk_task){ 0 }, "a task needs a function");
    assert_aborts(run_as_a_task, &(fk_task){ .run = take_a_turn }, "a callback must not run it");
    assert_aborts(run_as_a_task, &(fk_task){ .run = free_loop }, "must not free its own loop");
    assert_aborts(run_as_a_task, &(fk_task){ .run = queue_from_another_thread },
                  "only through fk_task_submit()");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_turn_runs_watches_then_tasks_then_timers_then_tail_tasks),
        LOOP_TEST(a_task_is_queued_once_and_can_be_taken_back),
        LOOP_TEST(with_no_io_tasks_run_64_to_a_turn_and_no_poll_blocks),
        LOOP_TEST(an_endless_task_starves_neither_descriptors_nor_timers),
        cmocka_unit_test(the_io_ratio_sets_the_time_that_tasks_get),
        cmocka_unit_test(a_ratio_of_100_drains_the_queue_with_what_is_added_meanwhile),
        cmocka_unit_test(misuse_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
