/* Stopping a loop, and shutting it down. */
#include "tests/unit/loop/fixture.h"

/* Stands for a channel, which needs `linger` to close gently. */
typedef struct {
    fk__registration entry;
    fk_loop *loop;
    fk_time linger;
    fk_timer timer;
} fake_channel;

static void leave(void *arg)
{
    fake_channel *self = arg;

    fk_timer_cancel(self->loop, &self->timer);
    fk__loop_unregister(self->loop, &self->entry);
}

static void close_channel(fk__registration *entry, bool at_once)
{
    fake_channel *self = (fake_channel *)entry;

    record((void *)(at_once ? "abort " : "close "));
    if (at_once)
        leave(self);
    else
        fk_timer_start(self->loop, &self->timer, self->linger);
}

static int move_in(fake_channel *self, fk_loop *loop, fk_time linger)
{
    *self = (fake_channel){
        { .on_shutdown = close_channel }, loop, linger, { .run = leave, .arg = self }
    };
    return fk__loop_register(loop, &self->entry);
}

static fk_time time_to_shut_down(fk_loop *loop, fk_time quiet, fk_time timeout)
{
    fk_time before = fk_clock_now();

    fk_loop_shutdown(loop, quiet, timeout);
    fk_loop_run(loop);
    return fk_clock_now() - before;
}

static void stop(void *loop)
{
    record((void *)"s");
    fk_loop_stop(loop);
}

static void a_stopped_loop_ends_its_turn_and_can_run_again(void **state)
{
    fk_task stopper = { .run = stop, .arg = *state };
    fk_task tail = RECORDS("z");

    for (int i = 0; i < 2; i++) {
        fk_task_queue(*state, &stopper);
        fk_task_queue_tail(*state, &tail);
        fk_loop_run(*state);
    }
    assert_string_equal(events_seen, "szsz");
}

static void a_shutdown_waits_for_channels_to_close(void **state)
{
    fake_channel one;

    assert_int_equal(move_in(&one, *state, FK_MS(20)), 0);
    assert_true(time_to_shut_down(*state, 0, FK_NEVER) >= FK_MS(20));
    assert_string_equal(events_seen, "close ");
}

static void at_the_timeout_the_rest_are_aborted_and_nothing_new_is_taken(void **state)
{
    fake_channel one;

    assert_int_equal(move_in(&one, *state, FK_NEVER), 0);
    assert_true(time_to_shut_down(*state, 0, FK_MS(20)) >= FK_MS(20));
    assert_contains(events_seen, "abort");
    assert_int_equal(move_in(&one, *state, 0), -ESHUTDOWN);
    assert_int_equal(fk_task_submit(*state, &(fk_task)RECORDS("!")), -ESHUTDOWN);
}

static void only_the_first_request_counts(void **state)
{
    fk_loop_shutdown(*state, FK_MS(20), FK_NEVER);
    fk_time began = ((fk_loop *)*state)->last_task;
    time_to_shut_down(*state, 0, 0);
    assert_true(fk_clock_now() - began >= FK_MS(20));
}

typedef struct {
    fk_loop *loop;
    fk_timer timer;
    fk_task task;
    int left;
    fk_time last;
} trickle;

static void note_time(void *arg)
{
    ((trickle *)arg)->last = fk_clock_now();
}

static void drip(void *arg)
{
    trickle *self = arg;

    self->task = (fk_task){ .run = note_time, .arg = self };
    assert_int_equal(fk_task_submit(self->loop, &self->task), 0);
    if (--self->left > 0)
        fk_timer_start(self->loop, &self->timer, FK_MS(10));
}

static void tasks_are_taken_until_none_has_come_for_the_quiet_period(void **state)
{
    trickle tasks = { *state, { .run = drip, .arg = &tasks }, .left = 5 };

    drip(&tasks);
    time_to_shut_down(*state, FK_MS(500), FK_NEVER);
    assert_int_equal(tasks.left, 0);
    assert_true(fk_clock_now() - tasks.last >= FK_MS(500));
}

static void an_endless_task_cannot_hold_off_the_timeout_at_any_io_ratio(void **state)
{
    (void)state;
    for (int ratio = 50; ratio <= 100; ratio += 50) {
        spinner endless = { .loop = new_loop((fk_loop_options){ .io_ratio = ratio }) };

        spin(&endless);
        assert_true(time_to_shut_down(endless.loop, 0, FK_MS(20)) >= FK_MS(20));
        fk_loop_free(endless.loop);
        assert_null(endless.task.next_);
    }
}

static void freeing_aborts_channels_and_runs_every_accepted_task(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ 0 });
    fk_task tasks[300];
    int runs = 0;
    fake_channel one;

    (void)state;
    assert_int_equal(move_in(&one, loop, FK_NEVER), 0);
    for (size_t i = 0; i < 300; i++) {
        tasks[i] = (fk_task){ .run = count, .arg = &runs };
        assert_int_equal(fk_task_submit(loop, &tasks[i]), 0);
    }
    fk_loop_free(loop);
    assert_string_equal(events_seen, "abort ");
    assert_int_equal(runs, 300);
}

static void registrations_keep_their_slots_and_reuse_free_ones(void **state)
{
    fake_channel all[200];

    for (size_t i = 0; i < 200; i++)
        assert_int_equal(move_in(&all[i], *state, 0), 0);
    for (size_t i = 0; i < 200; i += 2) {
        leave(&all[i]);
        assert_null(fk__loop_registered_at(*state, all[i].entry.slot));
    }
    for (size_t i = 0; i < 200; i += 2)
        assert_int_equal(move_in(&all[i], *state, 0), 0);
    assert_int_equal(fk__loop_registry_size(*state), 200);
    assert_null(fk__loop_registered_at(*state, 200));
    for (size_t i = 0; i < 200; i++) {
        assert_ptr_equal(fk__loop_registered_at(*state, all[i].entry.slot), &all[i]);
        leave(&all[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(a_stopped_loop_ends_its_turn_and_can_run_again),
        LOOP_TEST(a_shutdown_waits_for_channels_to_close),
        LOOP_TEST(at_the_timeout_the_rest_are_aborted_and_nothing_new_is_taken),
        LOOP_TEST(only_the_first_request_counts),
        LOOP_TEST(tasks_are_taken_until_none_has_come_for_the_quiet_period),
        cmocka_unit_test(an_endless_task_cannot_hold_off_the_timeout_at_any_io_ratio),
        cmocka_unit_test(freeing_aborts_channels_and_runs_every_accepted_task),
        LOOP_TEST(registrations_keep_their_slots_and_reuse_free_ones),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
