/* Promises, futures and their listeners. */
#include "tests/support/allocation.h"
#include "tests/support/unit.h"

#include <fyke/future.h>

#include <errno.h>
#include <pthread.h>
#include <string.h>

enum { PENDING = 1 << 30, CHAIN_LENGTH = 20000 };

static fk_loop *loop;

static int open_loop(void **state)
{
    (void)state;
    return fk_loop_new(&loop, NULL);
}

static int free_loop(void **state)
{
    (void)state;
    fk_loop_free(loop);
    return 0;
}

#define LOOP_TEST(test) cmocka_unit_test_setup_teardown(test, open_loop, free_loop)

static void store(void *result, int value)
{
    *(int *)result = value;
}

static int result_of(fk_future *future)
{
    int result = PENDING;

    if (fk_future_listen(future, store, &result) < 0)
        return -ENOMEM;
    while (result == PENDING)
        fk_loop_turn(loop, FK_NEVER);
    return result;
}

static void the_first_result_wins_and_listeners_get_it_later(void **state)
{
    (void)state;
    fk_promise *promise = fk_promise_new(loop);
    fk_future *future = fk_promise_future(promise);
    int early = PENDING;

    assert_int_equal(fk_future_listen(future, store, &early), 0);
    fk_loop_turn(loop, 0);
    assert_false(fk_future_is_done(future));
    assert_true(fk_promise_complete(promise, 7));
    assert_false(fk_promise_complete(promise, -EIO));
    assert_int_equal(fk_future_result(future), 7);
    assert_int_equal(early, PENDING);
    fk_loop_turn(loop, 0);
    assert_int_equal(early, 7);
    assert_int_equal(result_of(future), 7);
    fk_promise_free(promise);
}

static void a_kept_future_outlives_its_abandoned_promise(void **state)
{
    (void)state;
    fk_promise *promise = fk_promise_new(loop);
    fk_future *future = fk_future_keep(fk_promise_future(promise));

    fk_promise_free(promise);
    fk_loop_turn(loop, 0);
    assert_int_equal(result_of(future), -ECANCELED);
    fk_future_drop(future);
}

static char order[4];
static fk_future *shared;

static void append(void *letter, int result)
{
    (void)result;
    order[strlen(order)] = *(char *)letter;
    if (strcmp(letter, "a") == 0)
        assert_int_equal(fk_future_listen(shared, append, (void *)"c"), 0);
}

static void a_listener_added_by_a_listener_runs_last(void **state)
{
    (void)state;
    fk_promise *promise = fk_promise_new(loop);

    shared = fk_promise_future(promise);
    assert_int_equal(fk_future_listen(shared, append, (void *)"a"), 0);
    assert_int_equal(fk_future_listen(shared, append, (void *)"b"), 0);
    fk_promise_free(promise);
    fk_loop_turn(loop, 0);
    assert_string_equal(order, "abc");
}

/* Completes another promise from a listener, which must be no deeper in the stack each time. */
static void add_link(void *last, int length)
{
    static const void *frame;

    if (!frame)
        frame = __builtin_frame_address(0);
    assert_ptr_equal(__builtin_frame_address(0), frame);
    if (length == CHAIN_LENGTH) {
        fk_promise_complete(last, length);
        return;
    }
    fk_promise *next = fk_promise_new(loop);
    assert_int_equal(fk_future_listen(fk_promise_future(next), add_link, last), 0);
    fk_promise_complete(next, length + 1);
    fk_promise_free(next);
}

static void a_long_chain_completes_without_deepening_the_stack(void **state)
{
    (void)state;
    fk_promise *last = fk_promise_new(loop);

    assert_int_equal(fk_future_listen(fk_future_all(loop, NULL, 0), add_link, last), 0);
    assert_int_equal(result_of(fk_promise_future(last)), CHAIN_LENGTH);
    fk_promise_free(last);
}

static int leave_thread(void *thread)
{
    *(pthread_t *)thread = pthread_self();
    return 42;
}

static void work_runs_on_another_thread_and_gives_its_result(void **state)
{
    (void)state;
    pthread_t thread = pthread_self();

    assert_int_equal(result_of(fk_future_run(NULL, loop, leave_thread, &thread)), 42);
    assert_false(pthread_equal(thread, pthread_self()));
}

static void refused_work_fails_its_future(void **state)
{
    (void)state;
    fk_loop_shutdown(loop, 0, 0);
    fk_loop_run(loop);
    assert_int_equal(result_of(fk_future_run(NULL, loop, leave_thread, NULL)), -ESHUTDOWN);
}

static void all_waits_for_every_part_and_gives_the_first_failure(void **state)
{
    (void)state;
    fk_promise *promises[3];
    fk_future *parts[3];

    for (size_t i = 0; i < 3; i++)
        parts[i] = fk_promise_future(promises[i] = fk_promise_new(loop));
    fk_future *all = fk_future_all(loop, parts, 3);
    fk_promise_complete(promises[2], -EIO);
    fk_promise_complete(promises[0], -EPERM);
    fk_loop_turn(loop, 0);
    assert_false(fk_future_is_done(all));
    fk_promise_complete(promises[1], 5);
    assert_int_equal(result_of(all), -EIO);
    assert_int_equal(result_of(fk_future_all(loop, &parts[1], 1)), 0);
    assert_int_equal(result_of(fk_future_all(loop, NULL, 0)), 0);
    for (size_t i = 0; i < 3; i++)
        fk_promise_free(promises[i]);
}

static void combine_work(void *arg)
{
    (void)arg;
    pthread_t threads[2];

    if (fk_loop_new(&loop, NULL) < 0)
        return;
    fk_future *parts[] = { fk_future_run(NULL, loop, leave_thread, &threads[0]),
                           fk_future_run(NULL, loop, leave_thread, &threads[1]) };
    assert_true(result_of(fk_future_all(loop, parts, 2)) == 0 || allocation_has_failed());
    fk_loop_free(loop);
}

static void a_shortage_of_memory_leaks_nothing(void **state)
{
    (void)state;
    fk_loop *own = loop;

    fail_each_allocation(combine_work, NULL);
    loop = own;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LOOP_TEST(the_first_result_wins_and_listeners_get_it_later),
        LOOP_TEST(a_kept_future_outlives_its_abandoned_promise),
        LOOP_TEST(a_listener_added_by_a_listener_runs_last),
        LOOP_TEST(a_long_chain_completes_without_deepening_the_stack),
        LOOP_TEST(work_runs_on_another_thread_and_gives_its_result),
        LOOP_TEST(refused_work_fails_its_future),
        LOOP_TEST(all_waits_for_every_part_and_gives_the_first_failure),
        LOOP_TEST(a_shortage_of_memory_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
