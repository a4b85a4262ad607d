/* Work on other threads. */
#include "tests/unit/loop/fixture.h"

#include <semaphore.h>

typedef struct {
    fk_job job;
    sem_t *gate; /* if set, the work waits here */
    pthread_t worked_on, finished_on;
    int ticket;
    bool finished;
} errand;

static atomic_int tickets;

static void work(void *arg)
{
    errand *self = arg;

    if (self->gate)
        sem_wait(self->gate);
    self->worked_on = pthread_self();
    self->ticket = ++tickets;
}

static void done(void *arg)
{
    errand *self = arg;

    self->finished_on = pthread_self();
    self->finished = true;
}

static int start(fk_executor *executor, fk_loop *loop, errand *one, unsigned lane, sem_t *gate)
{
    *one = (errand){ { .work = work, .done = done, .arg = one, .lane = lane }, .gate = gate };
    return fk_executor_run(executor, loop, &one->job);
}

static void await(fk_loop *loop, const errand *errands, size_t total)
{
    for (size_t i = 0; i < total; i++)
        while (!errands[i].finished)
            fk_loop_turn(loop, FK_NEVER);
}

static fk_executor *new_executor(int threads, size_t max_queued)
{
    fk_executor *executor = NULL;

    assert_int_equal(fk_executor_new(&executor, &(fk_executor_options){ .threads = threads,
                                                                        .max_queued = max_queued }),
                     0);
    return executor;
}

static void work_runs_on_another_thread_and_done_on_the_loop(void **state)
{
    errand one;

    assert_int_equal(start(NULL, *state, &one, 0, NULL), 0);
    await(*state, &one, 1);
    assert_true(one.ticket > 0);
    assert_false(pthread_equal(one.worked_on, pthread_self()));
    assert_true(pthread_equal(one.finished_on, pthread_self()));
}

static void only_jobs_that_find_no_thread_count_against_the_queue(void **state)
{
    fk_executor *executor = new_executor(3, 2);
    errand errands[6];
    sem_t gate;

    sem_init(&gate, 0, 0);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < 6; i++)
            assert_int_equal(start(executor, *state, &errands[i], 0, &gate), i < 5 ? 0 : -EAGAIN);
        for (size_t i = 0; i < 5; i++)
            sem_post(&gate);
        await(*state, errands, 5);
    }
    fk_executor_free(executor);
}

static void a_lane_keeps_to_one_thread_and_to_its_order(void **state)
{
    enum { LANES = 5, JOBS = 1000 };
    static errand errands[JOBS];
    fk_executor *executor = new_executor(3, 0);

    for (unsigned i = 0; i < JOBS; i++)
        assert_int_equal(start(executor, *state, &errands[i], i % LANES, NULL), 0);
    await(*state, errands, JOBS);
    for (size_t i = LANES; i < JOBS; i++) {
        if (i % LANES == 0)
            continue;
        assert_true(pthread_equal(errands[i].worked_on, errands[i - LANES].worked_on));
        assert_true(errands[i].ticket > errands[i - LANES].ticket);
    }
    fk_executor_free(executor);
}

static void a_busy_lane_does_not_starve_other_jobs(void **state)
{
    fk_executor *executor = new_executor(1, 0);
    errand errands[4];
    sem_t gate;

    sem_init(&gate, 0, 0);
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(start(executor, *state, &errands[i], i < 3, i ? NULL : &gate), 0);
    sem_post(&gate);
    await(*state, errands, 4);
    assert_true(errands[3].ticket < errands[1].ticket);
    fk_executor_free(executor);
}

static void freeing_the_executor_or_the_loop_waits_for_accepted_jobs(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ 0 });
    fk_executor *executor = new_executor(1, 0);
    errand errands[100];

    (void)state;
    for (size_t i = 0; i < 100; i++)
        assert_int_equal(start(i < 50 ? executor : NULL, loop, &errands[i], 0, NULL), 0);
    fk_executor_free(executor);
    assert_true(errands[49].ticket > 0);
    fk_loop_free(loop);
    for (size_t i = 0; i < 100; i++)
        assert_true(errands[i].finished);
}

static void a_job_that_outlasts_the_shutdown_still_finishes_but_no_new_one_starts(void **state)
{
    fk_loop *loop = new_loop((fk_loop_options){ 0 });
    errand errands[2];
    sem_t gate;

    (void)state;
    sem_init(&gate, 0, 0);
    assert_int_equal(start(NULL, loop, &errands[0], 0, &gate), 0);
    fk_time before = fk_clock_now();
    fk_loop_shutdown(loop, 0, FK_MS(20));
    fk_loop_run(loop);
    assert_true(fk_clock_now() - before >= FK_MS(20));
    assert_int_equal(start(NULL, loop, &errands[1], 0, NULL), -ESHUTDOWN);
    sem_post(&gate);
    fk_loop_free(loop);
    assert_true(errands[0].finished);
}

static void a_job_is_refused_when_no_thread_can_start(void **state)
{
    errand one;

    allow_threads(false);
    int for_any = start(NULL, *state, &one, 0, NULL);
    int for_lane = start(NULL, *state, &one, 1, NULL);
    allow_threads(true);
    assert_int_equal(for_any, -EAGAIN);
    assert_int_equal(for_lane, -EAGAIN);
}

static void misuse_is_refused(void **state)
{
    fk_executor *executor;

    assert_int_equal(fk_executor_new(&executor, &(fk_executor_options){ .threads = -1 }), -EINVAL);
    assert_int_equal(fk_executor_run(NULL, *state, &(fk_job){ .work = work }), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(work_runs_on_another_thread_and_done_on_the_loop),
        LOOP_TEST(only_jobs_that_find_no_thread_count_against_the_queue),
        LOOP_TEST(a_lane_keeps_to_one_thread_and_to_its_order),
        LOOP_TEST(a_busy_lane_does_not_starve_other_jobs),
        cmocka_unit_test(freeing_the_executor_or_the_loop_waits_for_accepted_jobs),
        cmocka_unit_test(a_job_that_outlasts_the_shutdown_still_finishes_but_no_new_one_starts),
        LOOP_TEST(a_job_is_refused_when_no_thread_can_start),
        LOOP_TEST(misuse_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
