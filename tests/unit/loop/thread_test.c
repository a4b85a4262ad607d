/* A loop that has its own thread. */
#include "tests/unit/loop/fixture.h"

#include <semaphore.h>
#include <signal.h>

typedef struct {
    fk_loop *loop;
    fk_task task;
    fk_timer timer;
    sem_t finished;
    pthread_t thread;
    sigset_t blocked;
} visit;

static void note_thread(void *arg)
{
    visit *self = arg;

    self->thread = pthread_self();
    pthread_sigmask(SIG_SETMASK, NULL, &self->blocked);
    sem_post(&self->finished);
}

static void *pay_visit(void *arg)
{
    visit *self = arg;

    sem_init(&self->finished, 0, 0);
    self->task.arg = self;
    if (fk_task_submit(self->loop, &self->task) == 0)
        sem_wait(&self->finished);
    return NULL;
}

static void the_first_of_several_submitters_starts_one_thread_with_signals_blocked(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ .own_thread = true });
    visit visits[4];
    pthread_t visitors[4];

    (void)state;
    assert_false(loop->thread.started);
    for (size_t i = 0; i < 4; i++) {
        visits[i] = (visit){ .loop = loop, .task.run = note_thread };
        visitors[i] = new_thread(pay_visit, &visits[i]);
    }
    for (size_t i = 0; i < 4; i++) {
        pthread_join(visitors[i], NULL);
        assert_true(pthread_equal(visits[i].thread, loop->thread.id));
        assert_true(sigismember(&visits[i].blocked, SIGTERM));
    }
    fk_loop_free(loop);
}

static void start_timer(void *arg)
{
    visit *self = arg;

    self->timer = (fk_timer){ .run = note_thread, .arg = self };
    fk_timer_start(self->loop, &self->timer, FK_MS(10));
}

static void another_thread_sets_a_timer_through_a_task(void **state)
{
    visit timed = { new_loop((fk_loop_options){ .own_thread = true }), .task.run = start_timer };
    fk_time before = fk_clock_now();

    (void)state;
    pay_visit(&timed);
    assert_true(fk_clock_now() - before >= FK_MS(10));
    fk_loop_free(timed.loop);
}

static void a_loop_that_never_started_can_be_shut_down_or_just_freed(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ .own_thread = true });
    fk_time before = fk_clock_now();

    (void)state;
    fk_loop_shutdown(loop, FK_MS(20), FK_NEVER);
    fk_loop_free(loop);
    assert_true(fk_clock_now() - before >= FK_MS(20));
    fk_loop_free(new_loop((fk_loop_options){ .own_thread = true }));
}

static void a_thread_that_cannot_start_refuses_the_task_and_is_tried_again(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ .own_thread = true });
    fk_task task = RECORDS("t");

    (void)state;
    allow_threads(false);
    int err = fk_task_submit(loop, &task);
    fk_loop_shutdown(loop, FK_NEVER, FK_NEVER);
    allow_threads(true);
    assert_int_equal(err, -EAGAIN);
    assert_int_equal(fk_task_submit(loop, &task), 0);
    fk_loop_free(loop);
    assert_string_equal(events_seen, "t");
}

static void a_task_that_races_with_the_end_runs_or_is_refused(void **state)
{
    static fk_task tasks[2000];

    (void)state;
    for (int round = 0; round < 100; round++) {
        fk_loop *loop = new_loop((fk_loop_options){ .own_thread = true });
        int accepted = 0;
        int runs = 0;

        fk_loop_shutdown(loop, 0, 0);
        for (; accepted < 2000; accepted++) {
            tasks[accepted] = (fk_task){ .run = count, .arg = &runs };
            if (fk_task_submit(loop, &tasks[accepted]) == -ESHUTDOWN)
                break;
            usleep(1);
        }
        fk_loop_free(loop);
        assert_int_equal(runs, accepted);
    }
}

static void run_from_outside(void *unused)
{
    (void)unused;
    fk_loop_run(new_loop((fk_loop_options){ .own_thread = true }));
}

static void running_it_from_outside_names_the_rule(void **state)
{
    (void)state;
    assert_aborts(run_from_outside, NULL, "runs itself");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_of_several_submitters_starts_one_thread_with_signals_blocked),
        cmocka_unit_test(another_thread_sets_a_timer_through_a_task),
        cmocka_unit_test(a_loop_that_never_started_can_be_shut_down_or_just_freed),
        cmocka_unit_test(a_thread_that_cannot_start_refuses_the_task_and_is_tried_again),
        cmocka_unit_test(a_task_that_races_with_the_end_runs_or_is_refused),
        cmocka_unit_test(running_it_from_outside_names_the_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
