/* Making a loop; its time and its memory. */
#include "lib/buffer/block.h"
#include "tests/unit/loop/fixture.h"

#include <fyke/buf.h>

#include <signal.h>

static void bad_options_are_refused(void **state)
{
    fk_loop *loop;

    (void)state;
    assert_int_equal(fk_loop_new(&loop, &(fk_loop_options){ .io_ratio = 101 }), -EINVAL);
    assert_int_equal(fk_loop_new(&loop, &(fk_loop_options){ .io_ratio = -1 }), -EINVAL);
    assert_int_equal(fk_loop_new(&loop, &(fk_loop_options){ .max_stall = -1 }), -EINVAL);
}

static void run_task(fk_loop *loop, void (*run)(void *loop))
{
    fk_task task = { .run = run, .arg = loop };

    fk_task_queue(loop, &task);
    fk_loop_turn(loop, 0);
}

static void check_that_time_stands_still(void *loop)
{
    fk_time first = fk_loop_now(loop);

    usleep(100);
    assert_int_equal(fk_loop_now(loop), first);
}

static void time_stands_still_in_a_turn_and_an_idle_turn_waits_its_timeout(void **state)
{
    run_task(*state, check_that_time_stands_still);

    fk_loop *loop = new_loop((fk_loop_options){ 0 });
    fk_timer_cancel(loop, &loop->trim);
    fk_time before = fk_loop_now(loop);
    fk_loop_turn(loop, FK_MS(10));
    assert_true(fk_loop_now(loop) - before >= FK_MS(10));
    fk_loop_free(loop);
}

static void *held;

static void spend_the_budget(void *loop)
{
    (void)loop;
    held = fk_alloc(8 << 20);
    assert_non_null(held);
    assert_null(fk_alloc(8 << 20));
}

static void blocks_count_against_the_budget_in_a_turn_only_traced_or_not(void **state)
{
    bool tracing = fk__tracing;

    (void)state;
    for (int traced = 0; traced <= 1; traced++) {
        fk_loop *loop = new_loop((fk_loop_options){ .memory = 16 << 20 });

        fk__tracing = traced;
        run_task(loop, spend_the_budget);
        assert_int_equal(fk__trace_count(), traced);
        assert_true(fk__pool_in_use(loop->pool) > 8 << 20);
        fk_free(held);
        held = fk_alloc(32 << 20);
        assert_non_null(held);
        assert_int_equal(fk__pool_in_use(loop->pool), 0);
        fk_free(held);
        fk_loop_free(loop);
    }
    fk__tracing = tracing;
}

static void grow_at_random(void *arg)
{
    enum { BUFFERS = 16 };
    fk_loop *loop = arg;
    fk_buf bufs[BUFFERS] = { 0 };
    uint64_t seed = 1;

    for (int step = 0; step < 3000; step++) {
        size_t i = random_below(&seed, BUFFERS);
        size_t size = 1 + random_below(&seed, (size_t)4 << random_below(&seed, 16));
        memset(fk_buf_reserve(&bufs[i], size), (int)i, size);
        fk_buf_commit(&bufs[i], size);
        assert_int_equal(bufs[i].start[0], i);
        assert_int_equal(memcmp(bufs[i].start, bufs[i].start + 1, fk_buf_len(&bufs[i]) - 1), 0);
        if (random_below(&seed, 8) == 0)
            fk_buf_clear(&bufs[i]);
    }
    for (size_t i = 0; i < BUFFERS; i++)
        fk_buf_clear(&bufs[i]);
    assert_null(fk__pool_check(loop->pool));
    assert_int_equal(fk__pool_in_use(loop->pool), 0);
}

static void pooled_buffers_never_overlap_and_survive_growth(void **state)
{
    (void)state;
    fk_loop *loop = new_loop((fk_loop_options){ .max_stall = FK_NEVER });
    run_task(loop, grow_at_random);
    fk_loop_free(loop);
}

static void allocate(void *unused)
{
    void *memory = fk_alloc(100);

    (void)unused;
    assert_true(memory || allocation_has_failed());
    fk_free(memory);
}

static void ignore_signal(void *unused, int number)
{
    (void)unused;
    (void)number;
}

static void use_everything(void *unused)
{
    int calls = 0;
    fk_job job = { .work = count, .done = count, .arg = &calls };
    fk__registration entry = { 0 };
    fk_loop *loop = NULL;
    int err = fk_loop_new(&loop, NULL);

    (void)unused;
    if (!err)
        err = fk_loop_on_signal(loop, SIGUSR1, ignore_signal, NULL);
    if (!err)
        err = fk__loop_register(loop, &entry);
    if (!err) {
        fk__loop_unregister(loop, &entry);
        run_task(loop, allocate);
        err = fk_executor_run(NULL, loop, &job);
    }
    fk_loop_free(loop);
    assert_true(err ? allocation_has_failed() : calls == 2);
}

static void failing_each_allocation_leaks_nothing(void **state)
{
    (void)state;
    fail_each_allocation(use_everything, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_are_refused),
        LOOP_TEST(time_stands_still_in_a_turn_and_an_idle_turn_waits_its_timeout),
        cmocka_unit_test(blocks_count_against_the_budget_in_a_turn_only_traced_or_not),
        cmocka_unit_test(pooled_buffers_never_overlap_and_survive_growth),
        cmocka_unit_test(failing_each_allocation_leaks_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
